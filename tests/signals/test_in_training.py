from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import BACKENDS, ROOT, collect, crash_at, prepare, rows, stop_at, train, trainer
from toy_envs import AnySpaces, Constant, Counter, Match, Walk

import gambol
from gambol.errors import GambolError, InputError
from gambol.signals import Signal

ALL = ["curiosity", "rnd", "e3b"]
RARITY = f"{ROOT / 'examples/own_signal.py'}:Rarity"


class One(Signal):
    def reward(self, batch):
        self.batch = batch
        return torch.ones(batch.valid.shape)


class Undying(One):
    survives_termination = True


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=-1),
        Box(np.float32([-np.inf, 3, 1]), np.float32([np.inf, 9, 1])),
        Box(-1, 1, (5, 5), np.float64),
        Box(-3, 4, (), np.int16),
        MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 1]]),
        MultiBinary([2, 2]),
        Dict(z=Box(0, 1, (2,)), a=Tuple([Discrete(2, start=4), MultiBinary(3), Dict(b=Box(-5, 5, (1,)))])),
    ],
    ids=lambda space: type(space).__name__,
)
@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_every_signal_trains_with_every_kind_of_space(space, algo):
    seen = []
    train(lambda: AnySpaces(space, space), signals=ALL, algo=algo, callback=seen.append)
    assert [seen[0][f"signals/{name}/share"] for name in ("extrinsic", *ALL)] == [1, 0, 0, 0]
    assert all(0 < seen[-1][f"signals/{name}/reward"] <= 1 for name in ALL)
    assert sum(seen[-1][f"signals/{name}/share"] for name in ("extrinsic", *ALL)) == pytest.approx(1)
    assert {"Losses/Curiosity Inverse Loss", "Losses/RND Loss", "Losses/E3B Forward Loss"} <= seen[-1].keys()


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_head_learns_its_own_value_and_only_a_surviving_one_runs_past_a_termination(backend):
    spaces = Constant.observation_space, Constant.action_space
    signals = [One(*spaces, strength=3), Undying(*spaces, gamma=0.75, strength=0.5)]
    options = {"normalize_reward": False, "learning_rate": 0.02, "lr_schedule": "linear", "steps": 2000}
    policy = train(partial(Constant, length=1), signals=signals, backend=backend, **options).policy
    assert policy.values(torch.zeros(1, 1))[0].tolist() == pytest.approx([1, 3, 0.5 / (1 - 0.75)], abs=0.05)


@pytest.mark.parametrize("name", ALL)
def test_an_intrinsic_value_bootstraps_from_the_final_observation_after_a_termination(name):
    options = {"gae_lambda": 0, "normalize_reward": False, "normalize_obs": False}
    with trainer(Counter, envs=1, signals=f"{name}:gamma=0.5", **options) as run:
        run.policy.critic.dense[-1].weight.data[1] = torch.linspace(0, 1, 8)
        final_value = run.policy.values(torch.tensor([[3.0]]))[0, 1].item()
        assert abs(final_value) > 0.01
        assert prepare(run, collect(run, 5)).targets[2].tolist() == pytest.approx([1, 0.5 * final_value])


def test_advantages_are_averaged_over_the_signals_that_are_on():
    with trainer(Walk, signals=["extrinsic:strength=0", One, Undying]) as run:
        samples = prepare(run, collect(run, 5))
    torch.testing.assert_close(samples.advantages, (samples.targets - samples.values)[:, 1:].mean(dim=1))


def test_a_strength_of_zero_turns_the_envs_reward_off():
    def weights(offset, *more):
        return train(partial(Match, offset), signals=["curiosity", *more]).results["weights_sha256"]

    assert weights(0) != weights(5)
    assert weights(0, "extrinsic:strength=0") == weights(5, "extrinsic:strength=0")


def test_a_signal_sees_the_envs_own_actions_and_true_final_observations():
    envs, signal = [], One(Counter.observation_space, Counter.action_space)
    train(partial(Counter, in_place=True), signals=[signal], envs=1, steps=5, n_steps=5)
    assert signal.batch.observations.ravel().tolist() == [0, 1, 2, 0, 1]
    assert signal.batch.next_observations.ravel().tolist() == [1, 2, 3, 1, 2]
    assert signal.batch.ends.ravel().tolist() == [False, False, True, False, False]
    train(lambda: envs.append(AnySpaces(action_space=Box(2, 6, (1,)))) or envs[-1], signals=[signal], steps=32)
    np.testing.assert_array_equal(signal.batch.actions[:, 0], envs[0].actions)


def test_fading_follows_the_share_of_recent_episodes_that_failed():
    seen = []
    env = partial(AnySpaces, length=1, reward=1.0)
    train(env, signals=[One], fade_signals=True, steps=128, callback=seen.append)
    assert [row["signals/one/reward"] for row in seen] == pytest.approx([0.68, 0.36, 0.04, 0])


def test_fine_tuning_keeps_the_value_head_of_each_signal_that_stays():
    parent = train(Walk, signals=["curiosity", "rnd"], out="parent").policy.critic.dense[-1].weight
    with trainer(Walk, init="parent", signals=["rnd", "e3b"]) as run:
        assert torch.equal(run.policy.critic.dense[-1].weight, torch.stack([parent[0], parent[2], 0 * parent[0]]))


def test_a_signal_from_a_file_is_run_only_when_the_user_names_it(monkeypatch):
    alone = train("FrozenLake-v1", signals=RARITY, log_every=1, out="alone").results
    with pytest.raises(SystemExit):
        train("FrozenLake-v1", signals=RARITY, log_every=1, out="run", callback=crash_at(96))
    with monkeypatch.context() as patch:
        patch.setattr("gambol.envs.imports.import_place", lambda place: pytest.fail(f"imported {place}"))
        assert gambol.evaluate("run", episodes=1)["episodes"] == 1
        with pytest.raises(InputError, match=r"Pass --signals .*own_signal.py:Rarity"):
            gambol.resume("run")
    assert gambol.resume("run", signals=RARITY, quiet=True).results["weights_sha256"] == alone["weights_sha256"]
    assert rows("run") == rows("alone")


def test_signals_cannot_change_in_a_resumed_run():
    train("CartPole-v1", signals="rnd", out="run", callback=stop_at(32))
    with pytest.raises(InputError, match="signals cannot change"):
        gambol.resume("run", signals="rnd:strength=2")


class Misshapen(Signal):
    def reward(self, batch):
        return torch.ones(3)


class NotANumber(Signal):
    def reward(self, batch):
        return torch.full(batch.valid.shape, torch.nan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signals": "curiousity"}, "curiosity"),
        ({"signals": "curiosity:strenght=1"}, "strength"),
        ({"signals": "curiosity:strength=0,5"}, "comma"),
        ({"signals": "curiosity:gamma=1.5"}, "gamma"),
        ({"signals": ["rnd", "RND"]}, "twice"),
        ({"signals": "extrinsic:strength=0"}, "nothing to learn from"),
        ({"signals": "extrinsic:gamma=0.9", "gamma": 0.8}, "one number"),
        ({"fade_signals": True}, "without --signals"),
        ({"signals": [Signal]}, "must define reward"),
        ({"signals": [3]}, "subclass"),
        ({"signals": [One, One]}, "two signals are named one"),
        ({"signals": "absent.py:Mine"}, "no file absent.py"),
        ({"signals": [Misshapen]}, r"shape \(3,\), not \(16, 2\)"),
        ({"signals": [NotANumber]}, "notanumber gave the reward nan"),
    ],
)
def test_bad_signals_are_named(options, message):
    with pytest.raises(GambolError, match=message):
        train(Walk, **options)
