"""Writing a policy as one ONNX graph."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gambol.errors import InputError, import_extra
from gambol.policy.base import BasePolicy
from gambol.policy.onnx_graph import ExportedStep
from gambol.spaces.masks import ACTION_MASKS
from gambol.spaces.observations import Field
from gambol.spaces.tree import KeyPath
from gambol.storage import write_atomically
from gambol.version import __version__

OPSET = 18
FORMAT_VERSION = 1
_EXAMPLE_BATCH = 2  # The exporter would take a size of 1 as fixed.


def export(policy: BasePolicy, path: Path, notes: dict[str, str]) -> dict[str, Any]:
    """Write the graph, with `notes` in its metadata.

    Returns the dtype of each input and output, and its shape after the first axis, which is always the batch.
    """
    import_extra("onnxscript", "onnx", "exporting")
    if path.exists() and path.stat().st_size and not _is_ours(path):
        raise InputError(f"{path} is there already, and gambol did not write it; choose another name")
    policy = copy.deepcopy(policy).cpu().eval()
    inputs = {_name("observation", field.path): _example(field) for field in policy.observations.fields}
    inputs |= policy.initial_state(_EXAMPLE_BATCH)
    if policy.has_seen_masks:
        inputs[ACTION_MASKS] = torch.ones(_EXAMPLE_BATCH, sum(policy.actions.branches), dtype=torch.bool)
    output_names = [_name("action", part.path) for part in policy.actions.parts if part.size]
    output_names += [f"next_{name}" for name in policy.state_shapes]
    output_names.append("valid")  # It comes last, since programs may read the others by position.
    step = ExportedStep(policy).eval()
    batch_axis = {0: torch.export.Dim("batch")}
    with _quietly(), torch.no_grad():
        outputs = dict(zip(output_names, step(*inputs.values()), strict=True))
        program: Any = torch.onnx.export(
            step,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=((batch_axis,) * len(inputs),),
            opset_version=OPSET,
            dynamo=True,
        )
    model = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        del part.metadata_props[:]  # These hold stack traces, with the paths of the user's machine.
    for key, value in ({"gambol": __version__, "format_version": str(FORMAT_VERSION)} | notes).items():
        model.metadata_props.add(key=key, value=value)
    write_atomically(path, model.SerializeToString())
    return {"inputs": _describe(inputs), "outputs": _describe(outputs)}


def _is_ours(path: Path) -> bool:
    """Say whether a file is a graph that `export` wrote, and may therefore replace."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        return False
    return any(entry.key == "gambol" for entry in model.metadata_props)


def _name(root: str, path: KeyPath) -> str:
    return ".".join([root, *map(str, path)])


def _example(field: Field) -> Tensor:
    """Return a batch that lies in the field's space, in the dtype that the graph takes."""
    rows = field.example(_EXAMPLE_BATCH)
    return torch.from_numpy(rows.astype(np.float32) if field.dtype.kind == "f" else rows)


def _describe(tensors: dict[str, Tensor]) -> dict[str, Any]:
    return {name: {"shape": list(x.shape[1:]), "dtype": x.numpy().dtype.name} for name, x in tensors.items()}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter, which reports each of its steps and each missing package that it does not need."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(before)
