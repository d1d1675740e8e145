"""Paying signals only for observations that are new to their episode."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import collect, crash_at, train, trainer

import gambol
from gambol.signals import Signal


class One(Signal):
    def reward(self, batch):
        return torch.ones(batch.valid.shape)


def lake():
    return gymnasium.make("FrozenLake-v1", is_slippery=False)


def test_each_cell_pays_once_in_an_episode_and_the_start_never():
    with trainer(lake, envs=2, signals=[One], first_visits=True, fade_signals=False) as run:
        seen = [{0}, {0}]
        for _ in range(6):
            rollout = collect(run, 7)
            paid = run.algorithm.rewards.compute(rollout)[0][..., 1]
            cells = rollout.next_observations()["observation"]
            for (step, env), cell in np.ndenumerate(cells.reshape(7, 2)):
                assert paid[step, env] == (cell not in seen[env])
                seen[env] = {0} if rollout.cuts[step, env] else seen[env] | {cell}


def test_a_run_resumes_bit_for_bit():
    options = {"signals": "rnd", "first_visits": True, "n_steps": 4, "checkpoint_every": 8}
    whole = train(lake, **options)
    with pytest.raises(SystemExit):
        train(lake, out="cut", callback=crash_at(48), **options)
    assert gambol.resume("cut", env=lake, quiet=True).results["weights_sha256"] == whole.results["weights_sha256"]
    assert train(lake, **options | {"first_visits": False}).results["weights_sha256"] != whole.results["weights_sha256"]
