"""A policy's deterministic step as one ONNX graph, from the env's observations to the env's actions."""

import contextlib
import copy
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gambol.errors import import_extra
from gambol.policy.network import Policy
from gambol.spaces.observations import Field
from gambol.spaces.tree import KeyPath, leaves
from gambol.storage import write_atomically
from gambol.version import __version__

OPSET = 18
FORMAT_VERSION = 1


class _Step(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy, fields = self.policy, self.policy.observations.fields
        observations = {field.name: tensor for field, tensor in zip(fields, inputs, strict=False)}
        step = policy.step(observations, dict(zip(names := policy.state_shapes, inputs[len(fields) :], strict=True)))
        return *self._actions(step.actions), *(step.state[name] for name in names)

    def _actions(self, rows: Tensor) -> list[Tensor]:
        """As `ActionLayout.to_batch`."""
        layout, actions = self.policy.actions, []
        scale, centre, low, high = map(torch.from_numpy, (layout.scale, layout.centre, layout._low, layout._high))
        values = (rows[:, : layout.dims].double() * scale + centre).maximum(low).minimum(high)
        for part in layout._parts:
            if part.starts is not None:
                flat = rows[:, layout.dims :][:, part.columns].long() + torch.from_numpy(part.starts)
            else:
                flat = values[:, part.columns] if part.dtype.kind == "f" else values[:, part.columns].round()
            actions.append(flat.to(_torch_dtype(part.dtype)).reshape(-1, *part.shape))
        return actions


def export(policy: Policy, path: Path, notes: dict[str, str]) -> dict[str, Any]:
    """Returns the shape and the dtype of each input and output. The first axis of all is the batch."""
    import_extra("onnxscript", "onnx", "exporting")
    policy = copy.deepcopy(policy).cpu().eval()
    inputs = {_name("observation", field.path): _example(field) for field in policy.observations.fields}
    inputs |= policy.initial_state(2)
    names = [_name("action", place) for place, _ in leaves(policy.actions.space)]
    names += [f"next_{name}" for name in policy.state_shapes]
    step, batch = _Step(policy).eval(), {0: torch.export.Dim("batch")}
    with _quietly(), torch.no_grad():
        outputs = dict(zip(names, step(*inputs.values()), strict=True))
        program: Any = torch.onnx.export(
            step,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=names,
            dynamic_shapes=((batch,) * len(inputs),),
            opset_version=OPSET,
            dynamo=True,
        )
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    for key, value in ({"gambol": __version__, "format_version": str(FORMAT_VERSION)} | notes).items():
        model.metadata_props.add(key=key, value=value)
    write_atomically(path, model.SerializeToString())
    return {"inputs": _describe(inputs), "outputs": _describe(outputs)}


def _name(root: str, path: KeyPath) -> str:
    return ".".join([root, *map(str, path)])


def _example(field: Field) -> Tensor:
    """A batch of two, since the exporter would take a size of 1 as fixed."""
    rows = np.zeros((2, *field.shape), np.float32 if field.dtype.kind == "f" else field.dtype)
    rows[:] = 0 if field.starts is None else field.starts.reshape(field.shape)
    return torch.from_numpy(rows)


def _describe(tensors: dict[str, Tensor]) -> dict[str, Any]:
    return {name: {"shape": list(x.shape[1:]), "dtype": x.numpy().dtype.name} for name, x in tensors.items()}


def _torch_dtype(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


@contextlib.contextmanager
def _quietly() -> Any:
    """The exporter reports each of its steps, and each package that it would not need anyway."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(before)
