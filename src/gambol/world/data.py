"""Opening data for a new world model, or the way that an existing one reads it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gambol.config.world import CONTEXT, CONTROL, ModelOptions, Preset, WorldDataOptions
from gambol.config.world_resolve import DataConfig, flat
from gambol.episodes import Clips, Episodes
from gambol.episodes.formats import open_source
from gambol.episodes.source import Source
from gambol.errors import InputError, log
from gambol.storage import digest
from gambol.world.layout import Layout, cell_grid, episode_rows
from gambol.world.provenance import Provenance, start_contexts
from gambol.world.splits import NOTHING_LEARNT, Split, split_clips


class WorldData(NamedTuple):
    """A data set, opened for one model."""

    episodes: Episodes
    options: WorldDataOptions  # with the cameras, the state and the size that were chosen
    clips: Clips

    @property
    def path(self) -> str:
        return str(self.episodes.path.resolve())

    @property
    def digest(self) -> str:
        """It stands for the content of all episodes, whatever their order."""
        return digest({"episodes": np.sort(self.clips.digests)})


def open_for_new_model(config: DataConfig, preset: Preset, model: ModelOptions, *, quiet: bool) -> WorldData:
    """Open data whose cameras, state and size will shape a model."""
    source = open_source(config.path, config.options)
    options = config.options
    has_no_camera = options.camera == () or not source.cameras
    if not (has_no_camera and model.kind == CONTROL):  # otherwise it reads the data's usual state
        options = replace(options, state=options.state or ())
    if has_no_camera and model.kind != CONTROL and (options.state or source.states):
        lack = "--camera is none" if source.cameras else f"{config.path} has none"
        raise InputError(f"a video model needs frames, and {lack}. For a model of the state alone, add --kind control.")
    episodes = Episodes(config.path, source, options)
    if episodes.size is not None:
        episodes.resize(options.size or preset.size_for(episodes.size))
        cell_grid(len(episodes.cameras), episodes.size, model.patch)  # refuses huge frames before they are cached
    return _with_clips(episodes, options, horizon=model.horizon, quiet=quiet)


def open_for_model(config: DataConfig, layout: Layout, *, horizon: int, quiet: bool) -> WorldData:
    """Open data for an existing model, and refuse it if the model cannot read it."""
    source = open_source(config.path, config.options)
    _check_assumed_names(config, source)
    episodes = Episodes(config.path, source, config.options)
    layout.check(episodes)
    return _with_clips(episodes, config.options, horizon=horizon, quiet=quiet)


def check_actions_are_known(data: WorldData, layout: Layout) -> None:
    """Refuse discrete actions that the model has no feature for, before a run has begun."""
    if layout.actions.choices.any():
        for rows in episode_rows(data.clips, "actions"):
            layout.actions.encode(rows)


def split_for_learning(
    data: WorldData, earlier: Provenance | None, *, held_out: float, preset: str
) -> tuple[Split, Provenance]:
    """Split the data, and say what the model will have learnt from. `earlier` is what it has learnt from so far."""
    learnt = NOTHING_LEARNT if earlier is None else earlier.learnt
    split = split_clips(data.clips, held_out, learnt)
    validated = split.validation.digests
    if earlier is not None:
        validated = np.union1d(validated, earlier.validated)
        if data.digest != earlier.digest and learnt.digests.issuperset(split.train.digests.tolist()):
            log.warning(
                f"All that is new to the model in {data.episodes.path} is held out, so it trains only on episodes "
                "that it has already learnt from."
            )
    provenance = Provenance(
        data=data.path,
        reading=flat(data.options),
        digest=data.digest,
        held_out=held_out,
        preset=preset,
        learnt=learnt.including(split.train),
        validated=validated,
        starts=start_contexts(split.train),
    )
    return split, provenance


def split_as_before(data: WorldData, provenance: Provenance) -> Split:
    """The split that a run began with. It refuses data that has changed since."""
    if data.digest != provenance.digest:
        raise InputError(
            f"{data.path} has changed since the run began, or is other data, so the same episodes cannot be held out. "
            "Give the original with --data, or start a new run on this with --init."
        )
    return split_clips(data.clips, provenance.held_out, provenance.learnt)


def clips_to_evaluate(data: WorldData, provenance: Provenance) -> Clips:
    """Of the training data, what was held out. Of other data, each episode that the model has not met."""
    if data.digest == provenance.digest:
        return split_as_before(data, provenance).test
    if data.path == provenance.data:
        log.warning(f"{data.path} has changed since the model learnt from it.")
    is_met = np.isin(data.clips.digests, [*provenance.learnt.digests, *provenance.validated])
    if is_met.all():
        raise InputError(
            f"the model has learnt from every episode of {data.episodes.path}, so none can evaluate it. Give episodes "
            "that are new to it."
        )
    if is_met.any():
        log.warning(f"Leaving out {is_met.sum():,} of {len(is_met):,} episodes, which the model has learnt from.")
    return data.clips.within(data.clips.spans[~is_met])


def _with_clips(episodes: Episodes, options: WorldDataOptions, *, horizon: int, quiet: bool) -> WorldData:
    chosen = replace(options, camera=tuple(episodes.cameras), state=tuple(episodes.state_names), size=episodes.size)
    return WorldData(episodes, chosen, episodes.clips(CONTEXT + horizon, quiet=quiet))


def _check_assumed_names(config: DataConfig, source: Source) -> None:
    """Other data may have other names for the model's camera or state."""
    for kind in config.assumed:
        names = getattr(config.options, kind) or ()
        if not {*names} <= {*source.cameras, *source.columns}:
            offered = source.cameras if kind == "camera" else source.states
            raise InputError(
                f"the model's {kind} is {', '.join(names)}, and {config.path} has {', '.join(offered) or 'none'}. "
                f"If that shows the same, name it with --{kind}."
            )
