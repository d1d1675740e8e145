"""Recorded episodes as steps that SAC can replay."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gambol.algorithms.sac.policy import LARGEST_ACTION
from gambol.envs.goals import ACHIEVED_GOAL, DESIRED_GOAL, Goals
from gambol.episodes.demonstrations import read_episodes
from gambol.errors import InputError, log
from gambol.learn.replay.transitions import Segment
from gambol.policy.network import Policy

_OUTSIDE = 1.05  # on actions scaled to [-1, 1]
_NOTABLE_SHARE = 0.01


def read_segments(path: Path, policy: Policy, goals: Goals | None, *, action_rate_penalty: float) -> Iterator[Segment]:
    """Each episode of a data set, in the policy's spaces. A goal env works out rewards that the data lacks."""
    steps = 0
    outside = 0
    for episode in read_episodes(path, policy.observations, policy.actions):
        steps += len(episode.actions)
        outside += int((np.abs(episode.actions) > _OUTSIDE).any(axis=1).sum())
        actions = episode.actions.clip(-1, 1)
        rewards = episode.rewards
        if rewards is None:
            if goals is None:
                raise InputError(
                    f"{path} holds no rewards, and only a goal env can work them out. Record the episodes with their "
                    f"rewards, or imitate them with --signals gail:demos={path}"
                )
            rewards = goals.rewards(episode.observations[ACHIEVED_GOAL][1:], episode.observations[DESIRED_GOAL][1:])
        jitter = np.concatenate([[0.0], policy.actions.jitter(actions[1:], actions[:-1])])
        yield Segment(
            env=0,
            observations=episode.observations,
            prior_means=_prior_means(policy, actions),
            actions=actions,
            rewards=np.asarray(rewards, np.float64),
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


def _prior_means(policy: Policy, actions: np.ndarray) -> np.ndarray:
    """What the prior would have expected in each of an episode's N + 1 states, (N + 1, prior_dims)."""
    if not policy.prior_dims:
        return np.empty((len(actions) + 1, 0), np.float32)
    weights = policy.prior_weights.cpu().numpy()
    unsquashed = np.arctanh(actions.clip(-LARGEST_ACTION, LARGEST_ACTION))
    history = np.concatenate([np.zeros((len(weights), policy.prior_dims), np.float32), unsquashed])
    return sliding_window_view(history, len(weights), axis=0) @ weights
