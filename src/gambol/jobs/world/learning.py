"""What `world train`, `world tune` and `resume` share: a run from its first step to its report."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from gambol.config.world import PRESETS, JobOptions, JudgeOptions, MachineOptions, flat, group_from
from gambol.distributed.ranks import find_team
from gambol.envs.supply import usable_cores
from gambol.errors import DivergedError, GambolError, InputError, Interrupted
from gambol.jobs.world.data import Data
from gambol.jobs.world.loop import Callback, Loop, Planned
from gambol.nets.tensors import torch_threads
from gambol.report.display import StageDisplay
from gambol.runs.checkpoint import Header
from gambol.runs.folder import RunFolder
from gambol.world.files import Origin
from gambol.world.judge import Judge
from gambol.world.layout import first_contexts
from gambol.world.model import WorldModel, place
from gambol.world.network import Network
from gambol.world.splits import Split

_MOST_THREADS = 8


def using_threads(machine: MachineOptions) -> AbstractContextManager[None]:
    cores, limit = usable_cores(), os.environ.get("OMP_NUM_THREADS", "")
    return torch_threads(machine.threads or min(cores, int(limit) if limit.isdigit() and int(limit) else _MOST_THREADS))


def on_this_rank(machine: MachineOptions) -> MachineOptions:
    return replace(machine, device=find_team().device(machine.device))


def judge_options(given: Mapping[str, Any], preset: str) -> JudgeOptions:
    options = group_from(JudgeOptions, given)
    return replace(options, clips=options.clips or PRESETS[preset].clips)


def make_origin(data: Data, split: Split, held_out: float, preset: str, earlier: Origin | None) -> Origin:
    learnt, validated = split.train.digests, split.validation.digests
    if earlier is not None:
        learnt, validated = np.union1d(learnt, earlier.learnt), np.union1d(validated, earlier.validated)
    starts = first_contexts(split.train)
    return Origin(data.path, flat(data.options), data.digest, held_out, preset, learnt, validated, starts)


class Learning:
    """A subclass says which stages to run, and what to measure at the end. `given` holds unparsed options."""

    kind: str

    def __init__(
        self, network: Network, origin: Origin, split: Split, job: JobOptions, given: Mapping[str, Any]
    ) -> None:
        self.machine, self.judging = group_from(MachineOptions, given), judge_options(given, origin.preset)
        self.network, self.origin, self.split = place(network, on_this_rank(self.machine)), origin, split
        self.judge = Judge(network, split.test, self.judging)
        options = flat(job, *self.own_options(), self.judging, self.machine) | origin.reading
        self.loop = Loop(network, origin, Header(self.kind, origin.data, options), job, self.judging.clips or 0)

    def own_options(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def stages(self) -> list[Planned]:
        raise NotImplementedError

    def evaluate(self, quiet: bool) -> dict[str, Any]:
        raise NotImplementedError

    def start(self, folder: RunFolder | None, callbacks: Sequence[Callback], quiet: bool) -> WorldModel:
        with nullcontext() if folder is None else folder.created(self.loop.header):
            return self.run(folder, callbacks, quiet)

    def run(self, folder: RunFolder | None, callbacks: Sequence[Callback], quiet: bool, **more: Any) -> WorldModel:
        loop = self.loop
        with using_threads(self.machine), self._explaining(folder):
            with StageDisplay(self._headline(folder), quiet or not loop.team.leads) as display:
                loop.run(self.stages(), folder, callbacks, display)
            if not loop.team.leads:
                return WorldModel(self.network, self.origin, loop.header, loop.progress.steps)
            results = {
                "run": folder and str(folder.path),
                "steps": loop.progress.steps,
                "seconds": loop.progress.seconds,
            }
            results |= self.evaluate(quiet) | {"clips": len(self.judge.numbers)} | more
            if folder is not None:
                from gambol.report.world import write_world_report  # matplotlib takes a while to import

                folder.write_summary(results)
                write_world_report(folder.report, loop.header, results, self.judge.examples(), folder)
        model = WorldModel(self.network, self.origin, loop.header, loop.progress.steps)
        model.results = results
        return model

    @contextmanager
    def _explaining(self, folder: RunFolder | None) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, GambolError) as error:
            if folder is None or isinstance(error, InputError | DivergedError):
                raise
            how = f"Go on from step {self.loop.saved_step:,} with: {folder.resume_command()}"
            if isinstance(error, KeyboardInterrupt):
                is_saved = self.loop.saved_step == self.loop.progress.steps
                raise Interrupted(f"Stopped{' and saved' * is_saved}. {how}") from None
            raise type(error)(f"{error}\nThe last checkpoint is whole. {how}") from error.__cause__

    def _headline(self, folder: RunFolder | None) -> dict[str, str]:
        network, layout, job, done = self.network, self.network.layout, self.loop.job, self.loop.progress.steps
        budget = f"{job.minutes:g} minutes" if job.steps is None else f"{job.steps:,} steps"
        weights = sum(parameter.numel() for parameter in network.parameters())
        tokens, horizon = int(np.prod(network.grid)) * network.options.tokens, network.options.horizon
        sees = [f"{', '.join(layout.cameras)} at {layout.size[0]}×{layout.size[1]}"]
        sees += [f"actions of {layout.actions.width} values" if layout.actions.width else "no actions"]
        sees += [f"a state of {layout.state_dim}"] * bool(layout.state_dim)
        train, validation, test = (f"{len(clips):,}" for clips in self.split)
        lines = {
            self.kind: f"{self.origin.data}, {budget}{f', resumed from step {done:,}' * bool(done)}, seed {job.seed}",
            "model": f"{self.origin.preset}: {weights:,} weights, {tokens} tokens a frame, horizon {horizon}",
            "sees": "; ".join(sees),
            "clips": f"{train} to learn from, {validation} to validate on, {test} held out",
            "ranks": f"{self.loop.team.size}, each with a batch of its own" * (self.loop.team.size > 1),
            "run": "" if folder is None else str(folder.path),
        }
        return {name: text for name, text in lines.items() if text}
