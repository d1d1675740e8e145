"""`gambol.evaluate` of a user's own controller, so that a baseline is measured as a policy is."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from gambol.actors.evaluation import default_step_limit, evaluate
from gambol.actors.function import FunctionActor
from gambol.config.evaluation import EvalOptions
from gambol.envs.local import LocalEnvs
from gambol.envs.pace import Pace
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.supply import EnvSupply
from gambol.errors import InputError


def evaluate_function(
    function: Callable[[Any], Any], env: Any, options: EvalOptions, wrappers: Sequence[Wrapper] | None
) -> dict[str, Any]:
    """Play in one copy of the env, from the same seeds as a policy would. Return what `gambol eval --json` prints."""
    if env is None:
        raise InputError("a function has no env of its own, so name the env to play in")
    for name in ("stochastic", "video", "distractors"):
        if getattr(options, name):
            raise InputError(f"{name} applies only to a trained policy, and not to a function")
    if options.envs not in (None, 1):
        raise InputError("a function acts in one env at a time, so envs must be 1")
    source = EnvSource.find(env, options.env_kwargs, wrappers or ())
    pace = Pace(options.real_time) if options.real_time else None
    with closing(EnvSupply(source, envs=1)) as supply, closing(supply.for_evaluation(1, pace=pace)) as envs:
        if not isinstance(envs, LocalEnvs):
            raise InputError(f"a function acts in a single env, and {source.name} is a vector env")
        result = evaluate(
            FunctionActor(function, envs),
            envs,
            envs.action_layout,
            episodes=options.episodes,
            seed=options.seed,
            step_limit=options.eval_step_limit or default_step_limit(supply.time_limit),
        )
    result.warn_if_cut_short()
    return result.summary() | ({} if pace is None else pace.figures()) | {"returns": result.returns}
