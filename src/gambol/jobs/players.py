"""What `eval` and `record` play with: a trained agent, or a world model's planner."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gambol.config.world import GoalOptions
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.stored import stored_source
from gambol.episodes.decoding import read_picture
from gambol.errors import InputError
from gambol.frames import resize
from gambol.nets.tensors import checked_device
from gambol.policy.agent import Agent, rebuild_agent
from gambol.runs.checkpoint import POLICY_KINDS
from gambol.runs.saved import find_checkpoint
from gambol.world import Planner, WorldModel
from gambol.world.model import rebuild_model

Player = Agent | Planner


def load_player(
    path: Any,
    *,
    goal: GoalOptions | None = None,
    checkpoint: str | None = None,
    device: str = "cpu",
    encoder: Any = None,
) -> Player:
    """A stored agent, or the planner of a stored world model. Without a goal, that seeks the learnt reward."""
    goal = goal or GoalOptions()
    source, stored = find_checkpoint(path, checkpoint)
    if stored.header.kind in POLICY_KINDS:
        if goal.is_given:
            raise InputError(f"a goal applies to a world model, and {source} is an agent")
        return rebuild_agent(source, stored, device, encoder=encoder)
    if encoder is not None:
        raise InputError(f"encoder applies to an agent, and {source} is a world model")
    model = rebuild_model(source, stored)
    model.network.to(checked_device(device))
    return model.planner(read_goal_pictures(model, goal.goal), goal_state=goal.goal_state or None)


def as_player(given: Any) -> Player:
    """The player of an agent, a planner, a world model, or the path of a stored one."""
    if isinstance(given, WorldModel):
        return given.planner()
    return given if isinstance(given, Player) else load_player(given)


def source_for(player: Player, env: Any, kwargs: Mapping[str, Any], wrappers: Sequence[Wrapper] | None) -> EnvSource:
    """The env to play in. An agent's default is the env of its training."""
    if isinstance(player, Agent):
        return stored_source(player.env_name, player.config.env, env, kwargs, wrappers)
    if env is None:
        raise InputError("this is a world model, not an agent. To let it plan, name the env to act in with --env")
    source = EnvSource.find(env, kwargs, wrappers or ())
    return source.rendering() if player.view.cameras else source


def read_goal_pictures(model: WorldModel, files: tuple[str, ...]) -> dict[str, np.ndarray] | None:
    if not files:
        return None
    if len(files) != len(model.cameras):
        cameras = ", ".join(model.cameras) or "it has none, so give --goal-state"
        raise InputError(f"--goal takes a picture for each of the model's cameras: {cameras}")
    pictures = [resize(read_picture(Path(name).expanduser()), *model.size) for name in files]
    return dict(zip(model.cameras, pictures, strict=True))
