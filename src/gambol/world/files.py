"""A world model as a component of a checkpoint. The component alone rebuilds it."""

from pathlib import Path

from gambol.config.world import ModelOptions
from gambol.config.world_resolve import flat, stored_group
from gambol.errors import InputError
from gambol.nets.tensors import to_arrays, to_tensors
from gambol.runs.checkpoint import AGENT, LOOP, Checkpoint
from gambol.storage import Tree, expecting_contents
from gambol.world.base import WorldNetwork
from gambol.world.kinds import build_network
from gambol.world.layout import Layout
from gambol.world.provenance import Provenance


def world_state(network: WorldNetwork, provenance: Provenance, *, is_whole: bool = True) -> Tree:
    """The component "world". A model is whole once its dynamics have learnt the codes of its present encoder."""
    return {
        "options": flat(network.options),
        "layout": network.layout.state_dict(),
        **provenance.state_dict(),
        "is_whole": is_whole,
        "weights": to_arrays(network.state_dict()),
    }


def rebuild_world(path: Path, checkpoint: Checkpoint, *, needs_whole: bool = True) -> tuple[WorldNetwork, Provenance]:
    """The network of a checkpoint, on the CPU. `path` is the checkpoint's file, for errors."""
    if checkpoint.header.kind == AGENT:
        raise InputError(f"{path} is an agent, not a world model. `gambol world train` makes one from episodes.")
    if checkpoint.header.kind == LOOP and "world" not in checkpoint.components:
        raise InputError(f"{path} is of a loop that has not yet fitted a model. Go on with `gambol resume`.")
    with expecting_contents(path):
        state = checkpoint.components["world"]
        if needs_whole and not state["is_whole"]:
            raise InputError(f"{path} has only learnt to encode frames so far. Go on with `gambol resume`.")
        network = build_network(stored_group(ModelOptions, state["options"]), Layout.from_state(state["layout"]))
        network.load_state_dict(to_tensors(state["weights"], network.device))
        return network, Provenance.from_state(state)
