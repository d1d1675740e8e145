"""`world train`: the encoder of frames, and then the dynamics."""

from collections.abc import Callable
from functools import partial

from gambol.config.objects import ONLINE
from gambol.config.world import PRESETS
from gambol.config.world_resolve import TrainConfig
from gambol.errors import InputError
from gambol.nets.tensors import checked_device
from gambol.objects import ObjectCache
from gambol.runs.checkpoint import WORLD
from gambol.storage import Tree
from gambol.training.objects import open_distractors
from gambol.training.world_run import WorldLaunch, WorldRun
from gambol.world.control.network import ControlNetwork
from gambol.world.data import open_for_model, open_for_new_model, split_for_learning
from gambol.world.initialization import adapted_network, new_network
from gambol.world.mining import check_enough_objects, mine_training_clips
from gambol.world.model import WorldModel
from gambol.world.network import VideoNetwork
from gambol.world.stages import DynamicsStage, InvarianceStage, LatentStage, PointStage, Stage, TokenizerStage
from gambol.world.stages.invariance import moving_colours
from gambol.world.training import StageSpec

_INVARIANCE_SHARE = 0.5  # of what the points leave of the budget


def train(
    config: TrainConfig, source: WorldModel | None, launch: WorldLaunch, *, objects: ObjectCache | None = None
) -> WorldModel:
    """Train from the first step. `source` is the model of `--init`, and `objects` stands in for a file of objects."""
    checked_device(config.machine.device)  # these two can fail, and should do so before the data is cached
    if config.objects.objects is not None:
        objects = open_distractors(config.objects, config.job.seed, objects).cache

    horizon = config.model.horizon
    if source is None:
        data = open_for_new_model(config.data, PRESETS[config.preset], config.model, quiet=launch.quiet)
    else:
        data = open_for_model(config.data, source.network.layout, horizon=horizon, quiet=launch.quiet)
    if objects is not None and not data.episodes.cameras:
        raise InputError("--objects pastes objects on frames, and this model has no camera")
    earlier = None if source is None else source.provenance
    split, provenance = split_for_learning(data, earlier, held_out=config.training.held_out, preset=config.preset)
    if source is None:
        network = new_network(config.model, data, split.train, seed=config.job.seed)
    else:
        network = adapted_network(source.network, config.model, data, split.train)
    if objects is not None and config.objects.objects == ONLINE:
        mine_training_clips(objects, data.episodes, split.train, quiet=launch.quiet)
        check_enough_objects(objects, data.episodes, has_shapes=config.objects.shape_share > 0)

    run = WorldRun(WORLD, config, network, provenance, split, launch)
    return run_training(run, config, objects=None if objects is None else objects.state_dict())


def run_training(run: WorldRun, config: TrainConfig, *, objects: Tree | None) -> WorldModel:
    """Run the stages of a new or a resumed training. `objects` is the state of the cache to paste from."""
    distractors = None if objects is None else open_distractors(config.objects, config.job.seed, stored=objects)
    network = run.network
    arguments = (run.split, config.training)
    group = run.process_group
    make_encoder: Callable[[], Stage]
    make_dynamics: Callable[[], Stage]
    if isinstance(network, ControlNetwork):
        make_encoder = partial(PointStage, network, *arguments, distractors=distractors, process_group=group)
        make_dynamics = partial(LatentStage, network, *arguments, distractors=distractors, process_group=group)
    else:
        assert isinstance(network, VideoNetwork)
        make_encoder = partial(TokenizerStage, network, *arguments, distractors=distractors, process_group=group)
        make_dynamics = partial(DynamicsStage, network, *arguments, distractors=distractors, process_group=group)
    stages = []
    encoder_share = config.training.tokenizer_share
    if network.layout.cameras and encoder_share > 0:
        stages.append(StageSpec(make=make_encoder, ends_at=encoder_share))
    if isinstance(network, ControlNetwork) and distractors is not None:
        distractors.palette = moving_colours(network, run.split.train)
        make_invariance = partial(
            InvarianceStage, network, *arguments, distractors=distractors, stored=run.stored, process_group=group
        )
        ends_at = encoder_share + _INVARIANCE_SHARE * (1 - encoder_share)
        stages.append(StageSpec(make=make_invariance, ends_at=ends_at))
    return run.learn([*stages, StageSpec(make=make_dynamics, ends_at=1.0)])
