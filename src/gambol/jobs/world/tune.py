"""`world tune`: GRPO on the motion reward, or its gradient."""

import copy
from dataclasses import replace
from functools import partial

from gambol.config.world_resolve import TuneConfig
from gambol.progress import progress
from gambol.runs.checkpoint import TUNING
from gambol.training.world_run import Results, WorldLaunch, WorldRun
from gambol.world.data import check_actions_are_known, open_for_model, split_for_learning
from gambol.world.evaluation import GREEDY_ROW, LOW_TEMPERATURE_ROW, UNIT_TEMPERATURE_ROW
from gambol.world.machine import using_threads
from gambol.world.metrics import motion_threshold
from gambol.world.model import WorldModel
from gambol.world.network import VideoNetwork
from gambol.world.rewards import ClipReward
from gambol.world.stages import GradientStage, TuningStage
from gambol.world.training import StageSpec


def tune(config: TuneConfig, source: WorldModel, launch: WorldLaunch) -> WorldModel:
    """Tune a copy of `source` from the first step."""
    earlier = source.provenance
    data = open_for_model(config.data, source.network.layout, horizon=source.horizon, quiet=launch.quiet)
    check_actions_are_known(data, source.network.layout)
    split, provenance = split_for_learning(data, earlier, held_out=earlier.held_out, preset=earlier.preset)
    network = copy.deepcopy(source.network)
    if config.tuning.method == "gradient":  # That is the prediction which it tunes.
        network.options = replace(network.options, greedy="mean")
    return run_tuning(WorldRun(TUNING, config, network, provenance, split, launch), config)


def run_tuning(run: WorldRun, config: TuneConfig) -> WorldModel:
    """Run a new or a resumed tuning. A new one writes nothing until it has measured the untuned model."""
    assert isinstance(run.network, VideoNetwork)
    reward = ClipReward(run.network, config.metrics, config.tuning, min_motion=motion_threshold(run.split.train))
    kind = GradientStage if config.tuning.method == "gradient" else TuningStage
    stage = kind(run.network, run.split, config.tuning, reward, process_group=run.process_group)
    if run.stored is None:
        with using_threads(config.machine):
            stage.calibrate()
            if run.process_group.is_main:
                clips = run.evaluator.clip_count
                with progress("Evaluating the untuned model", clips, "clips", quiet=run.quiet) as advance:
                    stage.untuned_figures = run.evaluator.measure(run.evaluator.samplings(), advance)
    else:
        stage.load_extras(run.stored)
    return run.learn([StageSpec(make=lambda: stage, ends_at=1.0)], partial(_before_and_after, stage))


def _before_and_after(stage: TuningStage, table: Results) -> Results:
    before = stage.untuned_figures
    return {
        "before": before[UNIT_TEMPERATURE_ROW],
        "after": table[UNIT_TEMPERATURE_ROW],
        "before_greedy": before[GREEDY_ROW],
        "before_cool": before[LOW_TEMPERATURE_ROW],
        **{name: row for name, row in table.items() if name != UNIT_TEMPERATURE_ROW},
        "scales": list(stage.reward.motion.scales),
    }
