"""`world eval`: the table, and its moving pictures."""

from pathlib import Path
from typing import Any

from gambol.config.world import CONTEXT
from gambol.config.world_resolve import EvalConfig
from gambol.errors import InputError
from gambol.frames import VideoWriter
from gambol.objects.cache import as_cache
from gambol.objects.gliding import Distractors
from gambol.progress import progress
from gambol.report.predictions import FRAMES_PER_SECOND, draw_prediction
from gambol.world.data import clips_to_evaluate, open_for_model
from gambol.world.evaluation import Example, WorldEvaluator
from gambol.world.machine import using_threads
from gambol.world.model import WorldModel


def evaluate(model: WorldModel, config: EvalConfig, *, quiet: bool) -> dict[str, Any]:
    """Return what `gambol world eval --json` prints, and write the video and the page if they are asked for."""
    options = config.evaluation
    video = None if options.video is None else VideoWriter(Path(options.video))
    if not model.cameras and (options.video or config.distractors.distractors):
        raise InputError(
            f"{'--video' if options.video else '--distractors'} needs frames, and this model has no camera"
        )
    distractors = None
    if config.distractors.distractors is not None:
        distractors = Distractors(as_cache(config.distractors.distractors), config.distractors.distractor_count)
    data = open_for_model(config.data, model.network.layout, horizon=model.horizon, quiet=quiet)
    evaluator = WorldEvaluator(model.network, clips_to_evaluate(data, model.provenance), config.metrics, distractors)

    with using_threads(config.machine):
        with progress("Evaluating", evaluator.clip_count, "clips", quiet=quiet) as advance:
            results = evaluator.table(options, advance)
        results |= {"clips": evaluator.clip_count, "temperature": options.temperature}
        if distractors is not None:
            results["outside_distractors"] = evaluator.outside_distractors()
        examples = evaluator.examples() if options.video or options.report else []

    if video is not None:
        _film(examples, video)
    if options.report is not None:
        from gambol.report.world import write_evaluation_report  # matplotlib takes a while to import

        write_evaluation_report(Path(options.report), model.header._replace(subject=data.path), results, examples)
    return results


def _film(examples: list[Example], video: VideoWriter) -> None:
    with video.recording(FRAMES_PER_SECOND):
        for example in examples:
            for picture in draw_prediction(*example, context=CONTEXT):
                video.add(picture)
