"""Recorded episodes as steps that SAC can replay."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gambol.algorithms.sac.policy import LARGEST_ACTION
from gambol.envs.goals import ACHIEVED_GOAL, DESIRED_GOAL, Goals
from gambol.episodes.demonstrations import Demonstration, read_episodes
from gambol.errors import InputError, log
from gambol.learn.replay.transitions import Segment
from gambol.nets.tensors import to_tensor
from gambol.policy.control import LAST_ACTIONS
from gambol.policy.network import Policy
from gambol.spaces.observations import Observations

_OUTSIDE = 1.05  # times a bound
_NOTABLE_SHARE = 0.01


def read_segments(path: Path, policy: Policy, goals: Goals | None, *, action_rate_penalty: float) -> Iterator[Segment]:
    """Each episode of a data set, as the policy would have stored it. A goal env works out missing rewards."""
    steps = 0
    outside = 0
    too_fast = 0
    for recorded in read_episodes(path, policy.observations, policy.actions):
        episode = _with_held_actions(_with_rewards(recorded, goals, path), repeat=policy.control.repeat)
        actions = episode.actions.clip(-1, 1)
        steps += len(actions)
        outside += int((np.abs(episode.actions) > _OUTSIDE).any(axis=1).sum())
        too_fast += _count_too_fast(actions, policy.control.options.max_action_change)
        jitter = np.concatenate([[0.0], policy.actions.jitter(actions[1:], actions[:-1])])
        yield Segment(
            env=0,
            observations=_with_last_actions(policy, episode.observations, actions),
            prior_means=_prior_means(policy, actions),
            actions=actions,
            rewards=np.asarray(episode.rewards, np.float64),
            penalties=action_rate_penalty * jitter,
            bonuses=np.zeros(len(actions)),
            ends_episode=True,
            terminated=episode.terminated,
            succeeded=False,
        )
    if outside > _NOTABLE_SHARE * steps:
        log.warning(
            f"{outside:,} of the {steps:,} actions in {path} lie outside {policy.actions.space}, and are clipped. "
            "Check that they are in the env's units."
        )
    if too_fast > _NOTABLE_SHARE * steps:
        log.warning(
            f"{too_fast:,} of the {steps:,} actions in {path} change by more than --max-action-change allows. "
            "The policy cannot follow them there, and may overrate such moves. If you can, record within the limit."
        )


def _with_rewards(episode: Demonstration, goals: Goals | None, path: Path) -> Demonstration:
    if episode.rewards is not None:
        return episode
    if goals is None:
        raise InputError(
            f"{path} holds no rewards, and only a goal env can work them out. Record the episodes with their "
            f"rewards, or imitate them with `gambol imitate` or --signals gail:demos={path}"
        )
    observations = episode.observations
    return episode._replace(rewards=goals.rewards(observations[ACHIEVED_GOAL][1:], observations[DESIRED_GOAL][1:]))


def _with_held_actions(episode: Demonstration, *, repeat: int) -> Demonstration:
    """Join each `repeat` steps into one, with their mean action and the sum of their rewards."""
    if repeat == 1:
        return episode
    assert episode.rewards is not None
    edges = np.append(np.arange(0, len(episode.actions), repeat), len(episode.actions))
    return episode._replace(
        observations={name: rows[edges] for name, rows in episode.observations.items()},
        actions=np.add.reduceat(episode.actions, edges[:-1]) / np.diff(edges).astype(np.float32)[:, None],
        rewards=np.add.reduceat(episode.rewards, edges[:-1]),
    )


def _with_last_actions(policy: Policy, observations: Observations, actions: np.ndarray) -> Observations:
    if not policy.control.history:
        return observations
    last_actions = policy.control.episode_history(to_tensor(actions, policy.device))
    return observations | {LAST_ACTIONS: last_actions.cpu().numpy()}


def _count_too_fast(actions: np.ndarray, max_change: float | None) -> int:
    """How many of an episode's actions break the limit on change. The first changes from the middle of the range."""
    if max_change is None:
        return 0
    shares = np.abs(np.diff(actions, axis=0, prepend=0)) / 2
    return int((shares > _OUTSIDE * max_change).any(axis=1).sum())


def _prior_means(policy: Policy, actions: np.ndarray) -> np.ndarray:
    """What the prior would have expected in each of an episode's N + 1 states, (N + 1, prior_dims)."""
    if not policy.prior_dims:
        return np.empty((len(actions) + 1, 0), np.float32)
    weights = policy.prior_weights.cpu().numpy()
    unsquashed = np.arctanh(actions.clip(-LARGEST_ACTION, LARGEST_ACTION))
    history = np.concatenate([np.zeros((len(weights), policy.prior_dims), np.float32), unsquashed])
    return sliding_window_view(history, len(weights), axis=0) @ weights
