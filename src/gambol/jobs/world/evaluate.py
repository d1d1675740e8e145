"""`world eval`: the table, and its moving pictures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gambol.config.objects import DistractorOptions
from gambol.config.world import CONTEXT, MachineOptions, WorldEvalOptions, group_from
from gambol.frames import VideoWriter
from gambol.jobs.world.data import clips_to_evaluate, open_like
from gambol.jobs.world.learning import judge_options, using_threads
from gambol.objects.cache import as_cache
from gambol.objects.gliding import Distractors
from gambol.progress import progress
from gambol.report.predictions import FRAMES_PER_SECOND, draw_prediction
from gambol.world.judge import Judge
from gambol.world.model import WorldModel


def evaluate(model: WorldModel, path: Path | None, given: Mapping[str, Any], quiet: bool) -> dict[str, Any]:
    options, network, origin = group_from(WorldEvalOptions, given), model._network, model._origin
    video = None if options.video is None else VideoWriter(Path(options.video))
    DistractorOptions.check(given)
    pasting = group_from(DistractorOptions, given)
    objects = (
        None if pasting.distractors is None else Distractors(as_cache(pasting.distractors), pasting.distractor_count)
    )
    data = open_like(path, given, network.layout, origin, model.horizon, quiet)
    judge = Judge(network, clips_to_evaluate(data, origin), judge_options(given, origin.preset), objects)
    with using_threads(group_from(MachineOptions, given)):
        with progress("Evaluating", len(judge.numbers), "clips", quiet) as advance:
            results = judge.table(options.seed, options.temperature, options.top_k, options.search, advance)
        results |= {"clips": len(judge.numbers), "temperature": options.temperature}
        results |= {} if objects is None else {"outside_distractors": judge.outside_distractors()}
        examples = judge.examples() if video or options.report else []
    if video is not None:
        with video.recording(FRAMES_PER_SECOND):
            for example in examples:
                for picture in draw_prediction(*example, CONTEXT):
                    video.add(picture)
    if options.report is not None:
        from gambol.report.world import write_world_report

        write_world_report(Path(options.report), model._header._replace(subject=data.path), results, examples)
    return results
