"""Runs with one env, which may be a robot."""

from collections.abc import Mapping
from typing import Any

from gambol.config.algorithms import ALGORITHMS
from gambol.config.options import Config
from gambol.config.resolve import Settings
from gambol.envs.supply import EnvSupply
from gambol.errors import InputError


def has_one_env(config: Config) -> bool:
    """Whether there must never be a second copy of the run's env."""
    return config.all_envs == 1


def may_be_robot(config: Config) -> bool:
    """Whether the run has one env, and neither gambol nor the user has said that it is safe to replay."""
    return has_one_env(config) and not config.env.replay_cap


def options_of_robot(parent: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """What `--init` keeps of a run that may have been a robot's, unless the user asks for more envs."""
    has_workers = given.get("workers") or ALGORITHMS[given.get("algo", parent.run.algo)].is_asynchronous
    if not may_be_robot(parent) or given.get("envs", 1) > 1 or has_workers:
        return {}
    return {"envs": 1, "real_time": parent.env.real_time}


def without_unasked_replay(config: Config, settings: Settings, supply: EnvSupply) -> Config:
    """Replaying would move a robot blindly. So one env is replayed only if it is a known simulator, or on request."""
    if has_one_env(config) and not supply.is_known_simulator and "replay_cap" not in settings:
        return config.replace(replay_cap=0)
    return config


def check_real_time(config: Config, supply: EnvSupply) -> None:
    """Refuse a run in real time whose env is not a single one in this process."""
    if config.env.real_time is None:
        return
    if config.workers.workers or config.env.envs != 1:
        raise InputError("--real-time steps one env in this process, so it needs --envs 1 and no --workers")
    if config.env.vector == "subprocess":
        raise InputError("--real-time steps its env in this process, so --vector subprocess cannot apply")
    if supply.vector_size is not None:
        raise InputError(f"--real-time needs a single env, and {supply.name} is a vector env")
