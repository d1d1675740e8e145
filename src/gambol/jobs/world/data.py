"""Opening data for a new world model, or the way an existing one reads it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gambol.config.world import CONTEXT, ModelOptions, Preset, WorldDataOptions, group_from
from gambol.episodes import Clips, Episodes
from gambol.episodes.formats import open_source
from gambol.errors import InputError, log
from gambol.storage import digest
from gambol.world.files import Origin
from gambol.world.layout import Layout, cell_grid
from gambol.world.splits import split_clips


class Data(NamedTuple):
    episodes: Episodes
    options: WorldDataOptions  # with the cameras, the state and the size that were chosen
    clips: Clips

    @property
    def path(self) -> str:
        return str(self.episodes.path.resolve())

    @property
    def digest(self) -> str:
        return digest({"episodes": np.sort(self.clips.digests)})


def open_new(path: Path, given: Mapping[str, Any], preset: Preset, model: ModelOptions, quiet: bool) -> Data:
    options = group_from(WorldDataOptions, given)
    episodes = Episodes(path, open_source(path, options), replace(options, state=options.state or ()))
    if episodes.size is None:
        raise InputError(f"a world model needs frames, and {path} has none")
    options = replace(options, camera=tuple(episodes.cameras), state=tuple(episodes.state_names))
    episodes.resize(options.size or preset.size_for(episodes.size))
    cell_grid(len(episodes.cameras), episodes.size, model.patch)  # refuses huge frames before they are cached
    return Data(episodes, replace(options, size=episodes.size), episodes.clips(CONTEXT + model.horizon, quiet=quiet))


def open_like(
    path: Path | None, given: Mapping[str, Any], layout: Layout, origin: Origin, horizon: int, quiet: bool
) -> Data:
    """The data of the model's training, unless `path` names other data."""
    if path is None and not Path(origin.data).exists():
        raise InputError(f"the model's data is no longer at {origin.data}. Name where it is now, or other data.")
    path = path or Path(origin.data)
    is_own = path.resolve() == Path(origin.data)
    kept = origin.reading if is_own else {name: origin.reading[name] for name in ("camera", "state", "size", "stride")}
    options = group_from(WorldDataOptions, kept | {name: value for name, value in given.items() if value is not None})
    if options.size != layout.size:
        sizes = ["×".join(map(str, size or ())) for size in (layout.size, options.size)]
        raise InputError(f"the model's frames are {sizes[0]}, and --size asks for {sizes[1]}")
    if options.stride != layout.stride:
        raise InputError(f"the model's stride is {layout.stride}, and --stride asks for {options.stride}")
    source = open_source(path, options)
    for kind, names, offered in (
        ("camera", layout.cameras, source.cameras),
        ("state", layout.state_names, source.states),
    ):
        if given.get(kind) is None and not {*names} <= {*source.cameras, *source.columns}:
            raise InputError(
                f"the model's {kind} is {', '.join(names)}, and {path} has {', '.join(offered) or 'none'}. "
                f"If that shows the same, name it with --{kind}."
            )
    episodes = Episodes(path, source, options)
    if len(episodes.cameras) != len(layout.cameras):
        cameras = ", ".join(episodes.cameras) or "none"
        raise InputError(f"the model's cameras are {', '.join(layout.cameras)}, and those chosen are {cameras}")
    layout.check(episodes)
    return Data(episodes, options, episodes.clips(CONTEXT + horizon, quiet=quiet))


def clips_to_evaluate(data: Data, origin: Origin) -> Clips:
    """Of the training data, what was held out. Of other data, each episode that the model has not met."""
    if data.digest == origin.digest:
        return split_clips(data.clips, origin.held_out, origin.learnt).test
    if data.path == origin.data:
        log.warning(f"{data.path} has changed since the model learnt from it.")
    is_new = ~np.isin(data.clips.digests, np.r_[origin.learnt, origin.validated])
    if not is_new.any():
        raise InputError(f"the model has learnt from every episode of {data.episodes.path}, so none can evaluate it")
    if not is_new.all():
        log.warning(f"Leaving out {(~is_new).sum():,} of {len(is_new):,} episodes, which the model has learnt from.")
    return data.clips.within(data.clips.spans[is_new])
