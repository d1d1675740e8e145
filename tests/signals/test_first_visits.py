"""Paying signals only for observations that are new to their episode, and what else comes with a signal."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import collect, crash_at, train, trainer
from tensor_envs import Clocks

import gambol
from gambol.config.resolve import config_from_json
from gambol.signals import E3B, RND, Signal, Transitions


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


@pytest.mark.parametrize(
    ("env", "signals", "expected"),
    [
        (lake, "rnd", ("COLOR_1_64", True, True)),
        ("Pendulum-v1", "e3b", ("COLOR_1_64", True, False)),
        (lake, ["rnd", "extrinsic:strength=0"], ("WHITE", False, False)),
        (lake, [One], ("WHITE", False, False)),
    ],
)
def test_only_signals_that_help_to_find_a_reward_bring_a_noise_and_fade(env, signals, expected):
    with trainer(env, signals=signals, backend="torch") as run:
        assert (run.config.explore.noise, run.config.rewards.fade_signals, run.config.rewards.first_visits) == expected
        assert run.policy.breaks_loops == run.config.rewards.first_visits


def test_a_learnt_signal_keeps_its_mean_however_few_steps_are_paid():
    with trainer(lake, signals="rnd:strength=0.5", fade_signals=False, backend="torch") as run:
        for _ in range(3):
            paid = run.algorithm.rewards.compute(collect(run, 16))[0][..., 1]
    assert (paid == 0).mean() > 0.2
    assert paid.mean() == pytest.approx(0.5 * 0.02)


def test_e3b_is_multiplied_by_rnd_and_a_stored_one_keeps_its_form():
    space = gymnasium.spaces.Box(-1, 1, (3,))
    rows = torch.rand(3, 5, 2, 3, generator=torch.Generator().manual_seed(0))
    batch = Transitions(*rows, ends=torch.zeros(5, 2, dtype=torch.bool))
    episodic = E3B(space, space, lifelong=False)
    bonus = episodic.reward(batch)
    torch.testing.assert_close(E3B(space, space).reward(batch), bonus * RND(space, space).reward(batch))
    released = E3B(space, space, mahalanobis=False, lifelong=False)
    released.reward(batch)
    loaded = E3B(space, space)
    loaded.load_state_dict(released.state_dict())
    torch.testing.assert_close(loaded.reward(batch), released.reward(batch))
    (signal,) = config_from_json({"signals": ["e3b:ridge=0.1"]}, "config.json").rewards.signals
    assert signal.endswith("mahalanobis=False,lifelong=False")


def test_a_tensor_simulator_keeps_the_noise_of_a_signal_and_its_steps_on_the_device():
    with trainer(Clocks, signals="rnd", backend="torch") as run:
        config = run.config
        assert "where their steps stay" in run.placement.description
    assert config.explore.noise == "COLOR_1_64"
    assert not config.rewards.first_visits
    assert not config.control.break_loops
