"""`world tune`: GRPO on the motion reward."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from gambol.config import world as config
from gambol.config.world import PRESETS, JobOptions, TuneOptions, group_from
from gambol.errors import InputError
from gambol.jobs.world.data import open_like
from gambol.jobs.world.learning import Learning, make_origin
from gambol.jobs.world.loop import Planned
from gambol.nets.tensors import to_arrays, to_tensors
from gambol.progress import progress
from gambol.runs.checkpoint import TUNING
from gambol.runs.saved import find_checkpoint
from gambol.world.files import Origin, rebuild_world
from gambol.world.grpo import TuningStage
from gambol.world.judge import least_motion
from gambol.world.model import WorldModel
from gambol.world.network import Network
from gambol.world.rewards import ClipReward
from gambol.world.splits import Split, split_clips
from gambol.world.stages import Metrics

DEFAULT_MINUTES = 3


class Tuning(Learning):
    kind = TUNING

    def __init__(self, network: Network, origin: Origin, split: Split, given: Mapping[str, Any]) -> None:
        self._options = group_from(TuneOptions, {**PRESETS[origin.preset].tuning, **given})
        super().__init__(
            network, origin, split, config.with_budget(group_from(JobOptions, given), DEFAULT_MINUTES), given
        )
        self._reward = ClipReward(network, self.judging, self._options, least_motion(split.train))

    @classmethod
    def new(
        cls, model: WorldModel | str | os.PathLike[str], path: Path | None, given: Mapping[str, Any], quiet: bool
    ) -> Self:
        if group_from(TuneOptions, given).reward == "global" and (other := {"alpha", "beta"} & given.keys()):
            raise InputError(f"{other.pop()} has no effect with the global reward")
        is_loaded = isinstance(model, WorldModel)
        network, earlier = (
            (copy.deepcopy(model._network), model._origin) if is_loaded else rebuild_world(*find_checkpoint(model))  # type: ignore
        )
        data = open_like(path, given, network.layout, earlier, network.options.horizon, quiet)
        split = split_clips(data.clips, earlier.held_out, earlier.learnt)
        return cls(network, make_origin(data, split, earlier.held_out, earlier.preset, earlier), split, given)

    def own_options(self) -> tuple[Any, ...]:
        return (self._options,)

    def stages(self) -> list[Planned]:
        return [Planned(self._stage, 1.0)]

    def evaluate(self, quiet: bool) -> dict[str, Any]:
        with progress("Evaluating", len(self.judge.numbers), "clips", quiet) as advance:
            table = self.judge.table(advance=advance)
        before = self.loop.extras["before"]
        figures = {"before": before["sampled"], "after": table.pop("sampled")}
        figures |= {"before_greedy": before["model"], "before_cool": before["cool"]}
        return figures | table | {"scales": list(self.loop.extras["scales"])}

    def _stage(self) -> TuningStage:
        """A resumed run takes the reference, the scales and the figures from before out of its checkpoint."""
        stage, extras = TuningStage(self.network, self.split, self._options, self._reward), self.loop.extras
        if not extras:
            stage.calibrate()
            before: dict[str, Metrics] = self.judge.measure(self.judge.samplings()) if self.loop.team.leads else {}
            extras |= {"reference": to_arrays(stage.reference.state_dict()), "scales": self._reward.motion.scales}
            extras |= {"before": before, "motion": stage.motion}
        stage.reference.load_state_dict(to_tensors(extras["reference"], self.network.device))
        self._reward.motion.scales, stage.motion = tuple(extras["scales"]), extras["motion"]
        return stage
