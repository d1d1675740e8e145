"""`world train`: the tokenizer, and then the transformer."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gambol.config import world as config
from gambol.config.world import PRESETS, JobOptions, MachineOptions, ModelOptions, TrainOptions, flat, group_from
from gambol.errors import InputError
from gambol.jobs.seeds import derive_seed
from gambol.jobs.world.data import Data, open_like, open_new
from gambol.jobs.world.learning import Learning, make_origin
from gambol.jobs.world.loop import Planned
from gambol.nets.tensors import checked_device
from gambol.progress import progress
from gambol.runs.checkpoint import WORLD
from gambol.runs.saved import find_checkpoint
from gambol.world.files import Origin, rebuild_world
from gambol.world.judge import least_motion
from gambol.world.layers import initialize
from gambol.world.layout import Layout
from gambol.world.network import Network
from gambol.world.splits import Split, split_clips, spread_evenly
from gambol.world.stages import DynamicsStage, TokenizerStage

DEFAULT_MINUTES = 15


class Training(Learning):
    kind = WORLD

    def __init__(self, network: Network, origin: Origin, split: Split, given: Mapping[str, Any]) -> None:
        self._options, self._model = group_from(TrainOptions, given), network.options
        super().__init__(
            network, origin, split, config.with_budget(group_from(JobOptions, given), DEFAULT_MINUTES), given
        )

    @classmethod
    def new(cls, path: Path, given: Mapping[str, Any], quiet: bool) -> Self:
        asked, job = group_from(TrainOptions, given), config.with_budget(group_from(JobOptions, given), DEFAULT_MINUTES)
        device = checked_device(group_from(MachineOptions, given).device)
        source, earlier = (None, None) if asked.init is None else rebuild_world(*find_checkpoint(asked.init))
        preset = asked.preset or (earlier.preset if earlier else "tiny" if device.type == "cpu" else "small")
        inherited = {} if source is None or earlier is None else flat(source.options) | {"held_out": earlier.held_out}
        chosen = dict(PRESETS[preset].options) | inherited | dict(given) | {"preset": preset}
        model, options = group_from(ModelOptions, chosen), group_from(TrainOptions, chosen)
        if source is None or earlier is None:
            if not options.tokenizer_share:
                raise InputError("a tokenizer_share of 0 needs --init, whose tokenizer it keeps")
            data = open_new(path, chosen, PRESETS[preset], model, quiet)
            split = split_clips(data.clips, options.held_out, np.empty(0))
            network = _first_network(model, data, split, job.seed)
        else:
            _refuse_other_shape(flat(source.options) | {"preset": earlier.preset}, flat(model) | {"preset": preset})
            data = open_like(path, given, source.layout, earlier, model.horizon, quiet)
            split = split_clips(data.clips, options.held_out, earlier.learnt)
            network = _with_horizon(source, model)
        return cls(network, make_origin(data, split, options.held_out, preset, earlier), split, chosen)

    def own_options(self) -> tuple[Any, ...]:
        return self._options, self._model

    def stages(self) -> list[Planned]:
        given, share = (self.network, self.split, self._options), self._options.tokenizer_share
        tokenizer = Planned(lambda: TokenizerStage(*given, least_motion(self.split.train)), share)
        return [tokenizer] * bool(share) + [Planned(lambda: DynamicsStage(*given), 1.0)]

    def evaluate(self, quiet: bool) -> dict[str, Any]:
        with progress("Evaluating", len(self.judge.numbers), "clips", quiet) as advance:
            return self.judge.table(advance=advance)


def _first_network(options: ModelOptions, data: Data, split: Split, seed: int) -> Network:
    network = Network(options, Layout.measure(data.episodes, split.train, data.options.stride))
    initialize(network, torch.Generator().manual_seed(derive_seed(seed, "weights")))
    network.tokenizer.grey.copy_(network.frames_of(split.train.take(spread_evenly(split.train, 16)), slice(1)).mean())
    return network


def _refuse_other_shape(own: dict[str, Any], asked: dict[str, Any]) -> None:
    if other := [
        f"{name} is {own[name]}, not {asked[name]}" for name in own if name != "horizon" and own[name] != asked[name]
    ]:
        raise InputError(f"a fine-tuned model keeps the shape of --init, whose {'; '.join(other)}")


def _with_horizon(source: Network, options: ModelOptions) -> Network:
    """Steps past the old horizon start as its last."""
    network, weights = Network(replace(source.options, horizon=options.horizon), source.layout), source.state_dict()
    steps = torch.arange(options.horizon).clamp(max=source.options.horizon - 1)
    network.load_state_dict(weights | {"dynamics.times": weights["dynamics.times"][steps]})
    return network
