"""A world model as a component of a checkpoint. The component alone rebuilds it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gambol.config.world import PRESETS, ModelOptions, flat, group_from
from gambol.errors import InputError
from gambol.nets.tensors import to_arrays, to_tensors
from gambol.runs.checkpoint import AGENT, Checkpoint
from gambol.storage import Tree, expecting_contents
from gambol.world.layout import Layout
from gambol.world.network import Network


@dataclass(frozen=True)
class Origin:
    """What a model has learnt from."""

    data: str  # the latest data set's absolute path
    reading: Tree  # the options that it was read with
    digest: str
    held_out: float
    preset: str
    learnt: np.ndarray  # digests of the episodes that this model, or one that it began as, was trained on
    validated: np.ndarray  # and of those that chose their checkpoints
    starts: Tree  # recorded contexts, for the model as an env


def world_state(network: Network, origin: Origin, is_whole: bool = True) -> Tree:
    """A model is whole once its transformer has learnt the tokens of its present tokenizer."""
    parts = {"options": flat(network.options), "layout": network.layout.state_dict(), "origin": vars(origin)}
    return parts | {"is_whole": is_whole, "weights": to_arrays(network.state_dict())}


def rebuild_world(path: Path, checkpoint: Checkpoint, whole: bool = True) -> tuple[Network, Origin]:
    if checkpoint.header.kind == AGENT:
        raise InputError(f"{path} is an agent, not a world model. `gambol world train` makes one from episodes.")
    with expecting_contents(path):
        state = checkpoint.components["world"]
        if whole and not state["is_whole"]:
            raise InputError(f"{path} has only a tokenizer so far. Go on with `gambol resume`.")
        network = Network(group_from(ModelOptions, state["options"]), Layout.from_state(state["layout"]))
        load_weights(network, state["weights"])
        origin = Origin(**state["origin"])
        assert origin.preset in PRESETS
        return network, origin


def load_weights(network: Network, weights: Tree) -> None:
    network.load_state_dict(to_tensors(weights, network.device))
