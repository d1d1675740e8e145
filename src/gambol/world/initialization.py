"""The network that a training starts with: a new one, or an existing one that is adapted to other data."""

import numpy as np
import torch
from torch import Tensor

from gambol.config.world import ModelOptions
from gambol.episodes import Clips
from gambol.errors import InputError
from gambol.runs.seeds import derive_seed
from gambol.world.base import WorldNetwork
from gambol.world.control.network import ControlNetwork
from gambol.world.data import WorldData
from gambol.world.kinds import build_network
from gambol.world.layers import initialize
from gambol.world.layout import Layout
from gambol.world.network import VideoNetwork
from gambol.world.splits import spread_evenly

_CLIPS_FOR_MEAN_PIXEL = 16
_CLIPS_FOR_BACKGROUND = 64


def new_network(options: ModelOptions, data: WorldData, train: Clips, *, seed: int) -> WorldNetwork:
    """A network of random weights, with the statistics of the training clips."""
    network = build_network(options, Layout.measure(data.episodes, train, stride=data.options.stride))
    initialize(network, torch.Generator().manual_seed(derive_seed(seed, "weights")))
    if isinstance(network, ControlNetwork):
        first_frames = network.frames_of(train.take(spread_evenly(train, _CLIPS_FOR_BACKGROUND)), slice(1))
        for index, camera in enumerate(network.cameras):
            camera.background.copy_(first_frames[:, 0, index].median(dim=0).values)
    else:
        assert isinstance(network, VideoNetwork)
        first_frames = network.frames_of(train.take(spread_evenly(train, _CLIPS_FOR_MEAN_PIXEL)), slice(1))
        network.tokenizer.grey.copy_(first_frames.mean())
    return network


def adapted_network(source: WorldNetwork, options: ModelOptions, data: WorldData, train: Clips) -> WorldNetwork:
    """A copy of `source` for other data and another horizon, which predicts the same frames until it is trained.

    Its ranges widen to cover the data. Steps past the old horizon start with the embedding of the last one.
    """
    network = build_network(options, source.layout.widened(data.episodes, train))
    weights = source.state_dict()
    has_new_choices = network.layout.actions.features > source.layout.actions.features
    if isinstance(network, VideoNetwork):
        steps = torch.arange(options.horizon).clamp(max=source.options.horizon - 1)
        weights["dynamics.times"] = weights["dynamics.times"][steps]
        if has_new_choices:
            _add_action_features(weights, source, network)
    elif has_new_choices:
        raise InputError("this data has discrete actions that are new to the model. Train a new one, without --init.")
    network.load_state_dict(weights)
    return network


def _add_action_features(weights: dict[str, Tensor], source: WorldNetwork, network: VideoNetwork) -> None:
    """Give new discrete choices weights of 0 in every layer that reads or predicts an action."""
    actions = network.layout.actions
    kept = source.layout.actions.positions_among(actions.choices, actions.starts)
    state = np.arange(2 * network.layout.state_dim)
    image = np.arange(network.readout.image_features)
    # For each tensor: the axis that grows, and where its old entries lie along that.
    grown = {
        "dynamics.from_controls.weight": (1, [kept, actions.features + kept, 2 * actions.features + state]),
        "dynamics.pointers.weight": (1, [kept]),
        "readout.outcome.0.weight": (1, [image, len(image) + kept, len(image) + actions.features + state]),
        "readout.action.weight": (0, [kept]),
        "readout.action.bias": (0, [kept]),
    }
    shapes = network.state_dict()
    for name, (axis, positions) in grown.items():
        index = torch.from_numpy(np.concatenate(positions))
        weights[name] = torch.zeros_like(shapes[name]).index_copy_(axis, index, weights[name])
