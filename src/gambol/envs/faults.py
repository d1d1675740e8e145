"""Say what an env did wrong."""

import importlib.util
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from gymnasium.envs.registration import EnvSpec

from gambol.errors import EnvError, GambolError, InputError, install_hint, log

_CURE = (
    "That is the old Gym API. Subclass gymnasium.Env, return (observation, info) from reset(seed=None, options=None) "
    "and (observation, reward, terminated, truncated, info) from step; or wrap it with shimmy.GymV21CompatibilityV0."
)


def old_api(name: str, symptom: str) -> InputError:
    """The error for an env that follows the API of the old Gym package."""
    return InputError(f"{name}: {symptom}. {_CURE}")


def describe_exception(error: BaseException) -> str:
    """An exception in one line, with the file and line that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


@contextmanager
def making(name: str) -> Iterator[None]:
    """Whatever keeps an env from being made is bad input."""
    try:
        yield
    except GambolError:
        raise
    except Exception as error:
        if "MuJoCo is not installed" in str(error):
            raise InputError(f"{name} needs MuJoCo; {install_hint('mujoco')}") from error
        raise InputError(f"cannot make {name}: {describe_exception(error)}") from error


@contextmanager
def mujoco_warnings_as_notices(spec: EnvSpec) -> Iterator[None]:
    """MuJoCo would print a model's warnings for every copy, and leave a MUJOCO_LOG.TXT in the working folder."""
    if "mujoco" not in str(spec.entry_point) or importlib.util.find_spec("mujoco") is None:
        yield
        return
    mujoco = importlib.import_module("mujoco")
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(before or _say_once)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)


@cache
def _say_once(warning: str) -> None:
    log.warning(f"MuJoCo: {warning}")


def call_failed(name: str, call: str, where: str, error: Exception) -> GambolError:
    """The error for an exception in an env's `reset` or `step`. Gymnasium's wrappers trip over old envs first."""
    if isinstance(error, GambolError):
        return error
    message = str(error)
    if call == "step" and "expected 5, got 4" in message:
        return old_api(name, "step returns four values")
    if call == "reset" and isinstance(error, TypeError) and "reset() got an unexpected keyword argument" in message:
        return old_api(name, "reset takes no seed or options")
    if call == "reset" and "The result returned by `env.reset()`" in message:
        return old_api(name, "reset does not return (observation, info)")
    return EnvError(f"{name}, {where}: {call} raised {describe_exception(error)}")


def reset_observation(name: str, result: Any) -> Any:
    """The observation in what an env's `reset` returned."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise old_api(name, "reset does not return (observation, info)")
    return result[0]
