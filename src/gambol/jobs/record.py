"""`record`: write episodes of a trained policy, of a planner, of a function or of bare noise."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gambol.actors.function import FunctionActor
from gambol.actors.noise import NoiseActor
from gambol.actors.play import Actor
from gambol.actors.policy import PolicyActor
from gambol.actors.recording import Recorder
from gambol.config.data import RecordOptions
from gambol.config.values import to_json
from gambol.envs.local import LocalEnvs
from gambol.envs.pace import Pace, paced
from gambol.envs.source import EnvSource, Wrapper
from gambol.episodes.writer import Recording
from gambol.errors import GambolError, InputError, Interrupted
from gambol.explore import make_noise
from gambol.jobs.players import Player, source_for
from gambol.nets.tensors import torch_threads
from gambol.policy.agent import Agent
from gambol.runs.seeds import derive_seed
from gambol.world import Planner

_DEFAULT_NOISE = "PINK"
_DEFAULT_NOISE_STD = 0.5

Controller = Player | Callable[[Any], Any] | None  # None stands for bare noise


def record(
    controller: Controller,
    env: Any,
    options: RecordOptions,
    wrappers: Sequence[Wrapper] | None,
    folder: Path,
    *,
    quiet: bool,
) -> dict[str, Any]:
    """Write episodes into `folder`, and return what `gambol record --json` prints."""
    _refuse_what_cannot_apply(controller, env, options)
    if isinstance(controller, Player):
        source = source_for(controller, env, options.env_kwargs, wrappers)
    else:
        source = EnvSource.find(env, options.env_kwargs, wrappers or ())
    with ExitStack() as stack:
        made = (source.rendering() if options.frames else source).make()
        if not source.is_instance:
            stack.enter_context(closing(made))
        rate = options.real_time
        if rate is None and isinstance(controller, Agent):
            rate = controller.config.env.real_time
        pace = Pace(rate) if rate else None
        recorder = Recorder(paced(made, pace, source.name), source.name, options)
        actor: Actor
        if isinstance(controller, Planner):
            actor = controller.actor(made, source.name, seed=options.seed)
        else:
            actor = _make_actor(controller, recorder.envs, source.name, options)
        recording = Recording(folder, recorder.description() | {"env_kwargs": to_json(source.kwargs)})
        stack.enter_context(recording.claimed())
        stack.enter_context(torch_threads(1))
        stack.enter_context(_saying_what_is_kept(recording, folder))
        results = {"out": str(folder)} | recorder.record(actor, recording, quiet=quiet)
        return results if pace is None else results | pace.figures()


def _refuse_what_cannot_apply(controller: Controller, env: Any, options: RecordOptions) -> None:
    is_agent = isinstance(controller, Agent)
    if env is None and not isinstance(controller, Player):
        raise InputError("name an env to record")
    if options.noise_std is not None and controller is not None:
        raise InputError(
            "noise_std applies only when recording without a policy, since a policy has its own standard deviation"
        )
    if options.stochastic and not is_agent:
        raise InputError("stochastic applies only to a trained policy")
    if options.noise is not None and controller is not None and not is_agent:
        raise InputError("noise cannot apply to a function's or a planner's actions")


def _make_actor(
    controller: Agent | Callable[[Any], Any] | None, envs: LocalEnvs, env_name: str, options: RecordOptions
) -> Actor:
    seed = derive_seed(options.seed, "recording noise")
    layout = envs.action_layout
    if controller is None:
        if options.noise_std is not None and not layout.dims:
            raise InputError("noise_std needs continuous actions, and this env's are discrete")
        noise = make_noise(options.noise or _DEFAULT_NOISE, shape=(1, layout.outputs), seed=seed)
        return NoiseActor(layout, noise, std=_DEFAULT_NOISE_STD if options.noise_std is None else options.noise_std)
    if not isinstance(controller, Agent):
        return FunctionActor(controller, envs)
    controller = controller.for_spaces(envs.observation_layout.space, layout.space, env_name)
    if not (options.noise or options.stochastic):
        return PolicyActor(controller.policy)
    noise_seed = int(np.random.default_rng(seed).integers(2**31))  # as `predict` draws it after `agent.seed(seed)`
    return PolicyActor(controller.policy, controller.with_noise(options.noise).make_noise(envs=1, seed=noise_seed))


@contextmanager
def _saying_what_is_kept(recording: Recording, folder: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, GambolError) as error:
        if not recording.episodes:
            raise
        kept = f"The {recording.episodes:,} finished episodes are kept in {folder}."
        if isinstance(error, KeyboardInterrupt):
            raise Interrupted(f"Stopped. {kept}") from None
        raise type(error)(f"{error}\n{kept}") from error.__cause__
