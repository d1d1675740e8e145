"""`imitate`: a policy from demonstrations, new or resumed, from opening the data to the report."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from gymnasium import Space

from gambol.config.evaluation import EvalOptions
from gambol.config.imitation import ImitationConfig
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.stored import stored_source
from gambol.envs.supply import EnvSupply
from gambol.errors import InputError
from gambol.imitation.inputs import EnvSpaces, Inputs, demonstrated_action_space, observed_space, open_inputs
from gambol.imitation.steps import Steps, read_steps
from gambol.imitation.survey import new_network, survey
from gambol.imitation.training import ImitationJob
from gambol.imitation.validation import ERROR_FIGURES, action_errors
from gambol.jobs.evaluate import Evaluator
from gambol.jobs.resume_command import resume_command
from gambol.nets.tensors import checked_device, torch_threads
from gambol.objects.gliding import Distractors
from gambol.policy.chunks.agent import ImitationAgent, rebuild_imitation_agent
from gambol.policy.chunks.layout import ChunkLayout
from gambol.policy.chunks.policy import ChunkPolicy
from gambol.policy.chunks.routes import Routes, check_actions
from gambol.policy.files import weights_sha256
from gambol.report.display import StageDisplay
from gambol.report.imitation_progress import imitation_headline
from gambol.runs.checkpoint import IMITATION, Header
from gambol.runs.folder import RunFolder
from gambol.runs.job import Metrics
from gambol.runs.loop import CHECKPOINT_SECONDS, Callback, ResumePoint, Run, Schedule, find_resume_point
from gambol.runs.seeds import derive_seed
from gambol.storage import Tree
from gambol.training.objects import open_distractors

_LOG_STEPS = 20
_CLOSING_VALIDATION_STEPS = 4096


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How a run was started. `env` and `wrappers` are what the user gave now, which may be Python objects."""

    folder: RunFolder | None
    env: Any = None
    wrappers: Sequence[Wrapper] | None = None
    callbacks: Sequence[Callback] = ()
    quiet: bool = False


def imitate(data: Path, given: Mapping[str, Any], launch: Launch) -> ImitationAgent:
    """Train a new policy with the `given` options. Without a folder nothing is written."""
    if launch.folder is not None:
        launch.folder.check_unused()
    config = ImitationConfig.from_flat(given, env="" if launch.env is None else EnvSource(launch.env).name)
    if launch.wrappers is None:
        launch = replace(launch, wrappers=config.play.wrappers)
    return _start(data, config, launch, resumed=None)


def resume(changes: Mapping[str, Any], moved_data: Path | None, launch: Launch) -> ImitationAgent:
    """Go on from the newest checkpoint. A run that was stopped before its first starts again from its config."""
    folder = launch.folder
    assert folder is not None
    with folder.locked():
        point = find_resume_point(folder)
        header = folder.read_config()
        config = ImitationConfig.from_json(header.options, changes)
        if launch.env is not None:
            config = replace(config, env=EnvSource(launch.env).name)
        if launch.wrappers is None and "wrappers" in changes:
            launch = replace(launch, wrappers=config.play.wrappers)
        data = moved_data or Path(header.subject)
        if not data.exists():
            raise InputError(f"the run's data is no longer at {data}. Say where it is with --data.")
        if point.path is None or point.checkpoint is None:
            return _start(data, config, launch, resumed=point)

        with torch_threads(config.training.threads):
            policy = rebuild_imitation_agent(point.path, point.checkpoint, config.training.device).policy
            env = _look_at_env(config, launch)
            if env is not None:
                policy = ImitationAgent(policy, config, str(data), steps=0).for_spaces(*env).policy
            layout = policy.network.layout
            columns = replace(
                config.columns,
                camera=tuple(layout.cameras),
                state=tuple(state.name for state in layout.states),
                action=tuple(layout.action_columns),
            )
            steps = read_steps(open_inputs(data, columns, env=None), config.training.held_out, quiet=launch.quiet)
            distractors = _distractors(config, stored=point.checkpoint.components.get("objects"))
            job = ImitationJob(policy, *steps, config.training, _header(data, config), distractors)
            job.restore(point.path, point.checkpoint, has_new_budget="steps" in changes or "minutes" in changes)
            return _learn(job, config, launch, resumed=point)


def _start(data: Path, config: ImitationConfig, launch: Launch, *, resumed: ResumePoint | None) -> ImitationAgent:
    """Check the env against the data before the frames are cached, which may take a while."""
    device = checked_device(config.training.device)
    env = _look_at_env(config, launch)
    inputs = open_inputs(data, config.columns, env)
    distractors = _distractors(config, stored=None)
    if distractors is not None and not inputs.data.cameras:
        raise InputError("--objects pastes objects on frames, and this policy has no camera")
    observation_space, routes = observed_space(inputs, config.play.env_keys, has_env=env is not None)
    with torch_threads(config.training.threads):
        train, held_out = read_steps(inputs, config.training.held_out, quiet=launch.quiet)
        layout = survey(inputs, train)
        config = config.settled(has_position_targets=layout.has_position_targets)
        policy = _new_policy(inputs, layout, train, config, observation_space, routes).to(device)
        job = ImitationJob(policy, train, held_out, config.training, _header(data, config), distractors)
        return _learn(job, config, launch, resumed=resumed)


def _distractors(config: ImitationConfig, *, stored: Tree | None) -> Distractors | None:
    if config.objects.objects is None:
        return None
    return open_distractors(config.objects, config.training.seed, stored=stored)


def _look_at_env(config: ImitationConfig, launch: Launch) -> EnvSpaces | None:
    """Make the env to read its spaces, and close it again. It takes no step until the policy is trained."""
    if not config.env:
        return None
    source = stored_source(config.env, config.agent_config().env, launch.env, wrappers=launch.wrappers)
    with closing(EnvSupply(source, envs=1)) as supply:
        return EnvSpaces(supply.observation_space, supply.action_space, supply.name)


def _new_policy(
    inputs: Inputs, layout: ChunkLayout, train: Steps, config: ImitationConfig, observed: Space, routes: Routes
) -> ChunkPolicy:
    if inputs.env is None:
        action_space = demonstrated_action_space(layout)
    else:
        action_space = inputs.env.actions
        check_actions(layout, action_space, inputs.env.name)
    if config.policy.max_action_change is not None and all(layout.is_choice):
        raise InputError("--max-action-change needs continuous actions, and these are discrete")
    generator = torch.Generator().manual_seed(derive_seed(config.training.seed, "weights"))
    return ChunkPolicy(new_network(layout, config.policy, train, generator), observed, action_space, routes)


def _header(data: Path, config: ImitationConfig) -> Header:
    return Header(IMITATION, str(data.resolve()), config.to_json())


def _learn(
    job: ImitationJob, config: ImitationConfig, launch: Launch, *, resumed: ResumePoint | None
) -> ImitationAgent:
    """Spend the budget, validate, play in any env, and write the report."""
    folder = launch.folder
    first_step = job.step
    every = config.training.checkpoint_every
    schedule = Schedule(
        log_steps=_LOG_STEPS,
        checkpoint_steps=every or 0,
        checkpoint_seconds=CHECKPOINT_SECONDS if every is None else None,
        averages_metrics=True,
    )
    run = Run(
        folder,
        job.header,
        schedule,
        callbacks=[partial(_call_with_step, callback, job) for callback in launch.callbacks],
        resumed=resumed,
        resume_command=partial(resume_command, config.env, config.play.wrappers),
    )
    with run.opened():
        with StageDisplay(imitation_headline(job, config, folder), quiet=launch.quiet) as display:
            run.learn(job, show=partial(_show, display, job))
        agent = ImitationAgent(job.policy, config, job.header.subject, job.step)
        errors = None
        if job.held_out is not None:
            errors = action_errors(job.policy.network, job.held_out, count=_CLOSING_VALIDATION_STEPS)
        agent.results = {
            "run": None if folder is None else str(folder.path),
            "steps": job.step,
            "seconds": job.seconds,
            **(dict.fromkeys(ERROR_FIGURES) if errors is None else errors.figures()),
            **_play(agent, launch),
            "weights_sha256": weights_sha256(job.policy),
        }
        if resumed is not None:
            agent.results["resumed_from"] = first_step
        if folder is not None:
            from gambol.report.imitation import write_imitation_report  # matplotlib takes a while to import

            run.finish(agent.results, partial(write_imitation_report, job, config, agent.results, errors))
    return agent


def _play(agent: ImitationAgent, launch: Launch) -> dict[str, Any]:
    """The figures of `eval`, from starts that a recording with the run's seed does not have."""
    config = agent.imitation
    if not config.env or not config.play.episodes:
        return {}
    options = EvalOptions(episodes=config.play.episodes, seed=derive_seed(config.training.seed, "closing evaluation"))
    return Evaluator(agent, launch.env, options, launch.wrappers).measure()


def _show(display: StageDisplay, job: ImitationJob, metrics: Metrics, is_last: bool) -> None:
    display.update("imitation", job.share_done, job.step, [metrics], is_last=is_last)


def _call_with_step(callback: Callback, job: ImitationJob, metrics: Metrics) -> Any:
    return callback(metrics | {"step": job.step})
