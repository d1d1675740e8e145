"""`world train`: the tokenizer, and then the transformer."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gambol.config import world as config
from gambol.config.objects import ONLINE, MiningOptions, ObjectOptions
from gambol.config.world import PRESETS, JobOptions, MachineOptions, ModelOptions, TrainOptions, flat, group_from
from gambol.errors import InputError
from gambol.jobs.seeds import derive_seed
from gambol.jobs.training_objects import open_distractors
from gambol.jobs.world.data import Data, open_like, open_new
from gambol.jobs.world.learning import Learning, make_origin
from gambol.jobs.world.loop import Planned
from gambol.nets.tensors import checked_device
from gambol.objects import ObjectCache
from gambol.objects.mining import Miner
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
_MINED_FRAMES = 200  # of an episode


class Training(Learning):
    kind = WORLD

    def __init__(self, network: Network, origin: Origin, split: Split, given: Mapping[str, Any]) -> None:
        self._options, self._model = group_from(TrainOptions, given), network.options
        self._pasting = group_from(ObjectOptions, given)
        super().__init__(
            network, origin, split, config.with_budget(group_from(JobOptions, given), DEFAULT_MINUTES), given
        )

    @classmethod
    def new(cls, path: Path, given: Mapping[str, Any], quiet: bool, cache: ObjectCache | None = None) -> Self:
        asked, job = group_from(TrainOptions, given), config.with_budget(group_from(JobOptions, given), DEFAULT_MINUTES)
        pasting = group_from(ObjectOptions, given)
        if pasting.objects is None and (idle := {"object_count", "recolor"} & given.keys()):
            raise InputError(f"{idle.pop()} has no effect without objects")
        objects = None if pasting.objects is None else open_distractors(pasting, job.seed, cache)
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
        if objects is not None and pasting.objects == ONLINE:
            _mine(objects.cache, data, split, quiet)
        training = cls(network, make_origin(data, split, options.held_out, preset, earlier), split, chosen)
        training.loop.extras |= {} if objects is None else {"objects": objects.cache.state_dict()}
        return training

    def own_options(self) -> tuple[Any, ...]:
        return self._options, self._model, self._pasting

    def stages(self) -> list[Planned]:
        stored = self.loop.extras.get("objects")
        objects = None if stored is None else open_distractors(self._pasting, self.loop.job.seed, stored=stored)
        given, share = (self.network, self.split, self._options, objects), self._options.tokenizer_share
        tokenizer = Planned(lambda: TokenizerStage(*given, least_motion(self.split.train)), share)
        return [tokenizer] * bool(share) + [Planned(lambda: DynamicsStage(*given), 1.0)]

    def evaluate(self, quiet: bool) -> dict[str, Any]:
        with progress("Evaluating", len(self.judge.numbers), "clips", quiet) as advance:
            return self.judge.table(advance=advance)


def _mine(cache: ObjectCache, data: Data, split: Split, quiet: bool) -> None:
    """From the training episodes alone, until the cache is full."""
    miner, films = (
        Miner(MiningOptions()),
        ((span, camera) for span in split.train.spans for camera in data.episodes.cameras),
    )
    with progress("Mining", cache.capacity, "objects", quiet) as advance:
        for (episode, start, stop), camera in films:
            before = len(cache)
            cache._add(
                miner.sprites(islice(data.episodes.frames(episode, camera), start, min(stop, start + _MINED_FRAMES)))
            )
            advance(len(cache) - before)
            if len(cache) == cache.capacity or miner.tally.frames >= 20 * _MINED_FRAMES:
                break
    if not cache.ready:
        raise InputError(
            f"found only {len(cache)} moving objects in {miner.tally.frames:,} frames of {data.episodes.path}. "
            "Mining needs a still camera; give --objects a file from `gambol objects mine`."
        )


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
