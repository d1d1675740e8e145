"""SAC as a user meets it, on envs whose values and best actions are known."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from goal_envs import Reach, expert
from gymnasium import spaces
from helpers import BACKENDS, collect, train, trainer
from toy_envs import UNIT, AnySpaces, Constant, Counter, Lamp, Walk

import gambol
from gambol.algorithms.sac.emission import EmittingLearner, Past
from gambol.algorithms.sac.features import encode, random_shift, vector_features
from gambol.config.options import LAUNCH, OPTIONS, STD_HEADS
from gambol.config.resolve import parse_settings
from gambol.config.sweeps import expand
from gambol.errors import InputError
from gambol.explore import make_noise
from gambol.explore.noise_table import NOISES
from gambol.signals import Signal
from gambol.spaces.observations import ObservationLayout

SMALL = {"algo": "sac", "hidden": [32], "critic_hidden": [32, 32], "batch_size": 64, "learning_starts": 64}
BRIEF = SMALL | {"steps": 96, "batch_size": 8}


class Aim(gymnasium.Env):
    """One step. The best force is 1 on one side, and 3 on the other."""

    observation_space = spaces.Dict(side=spaces.Discrete(2, start=7), noise=spaces.Box(-1, 1, (1,)))
    action_space = spaces.Box(0, 4, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return {"side": self.side + 7, "noise": self.np_random.uniform(-1, 1, 1).astype(np.float32)}, {}

    def step(self, action):
        return (
            {"side": 7, "noise": np.zeros(1, np.float32)},
            -np.abs(action - (1 + 2 * self.side)).mean(),
            True,
            False,
            {},
        )


class AimAtLamp(Lamp):
    action_space = UNIT

    def step(self, action):
        return np.float32([0]), -abs(action[0] - (self.side - 0.5)), True, False, {}


def assert_aims(agent):
    action, _ = agent.predict({"side": np.array([7, 8]), "noise": np.zeros((2, 1), np.float32)}, episode_start=True)
    np.testing.assert_allclose(action, [[1, 1], [3, 3]], atol=0.45)


def test_the_default_setting_learns_the_best_action():
    """It fails if the sign of either gradient is flipped."""
    agent = gambol.train(Aim, algo="sac", steps=800, final_episodes=0, eval_every=0, quiet=True)
    assert (agent.results["backend"], agent.options["learning_starts"]) == ("compiled", 40)
    assert_aims(agent)


@pytest.mark.parametrize(
    "options",
    [{"prior": "RBF_1"}, {"std": "FULL", "prior": "RBF_1", "temporal_gradient_emission": True, "window": 2}],
    ids=["compiled prior", "torch"],
)
def test_other_paths_learn_the_best_action(options):
    assert_aims(train(Aim, steps=700, learning_rate=5e-3, **SMALL | options))


def test_a_camera_teaches_the_best_action():
    options = {"pixels": True, "image_size": 10, "frame_stack": 1, "image_features": 16, "updates_per_step": 1}
    agent = train(AimAtLamp, steps=400, learning_rate=3e-3, **SMALL | options | {"batch_size": 32})
    assert gambol.evaluate(agent, AimAtLamp)["return_mean"] > -0.25  # a blind policy gets −0.5


@pytest.mark.parametrize(("env", "values"), [(Counter, [1.75, 1.5, 1]), (partial(Constant, terminates=False), [2])])
def test_values_end_at_a_termination_and_run_on_past_a_time_limit(env, values, monkeypatch):
    options = {"steps": 2000, "gamma": 0.5, "n_step_return": 1, "learning_rate": 5e-3, "learning_rate_floor": 0}
    monkeypatch.setattr("gambol.algorithms.sac.batches.ReplayMemory.is_informative", True)  # the reward never differs
    with trainer(env, envs=1, **SMALL | options) as run:
        while not run.is_done:
            metrics = run.advance()
        learner = run.algorithm.learner
        features = run.policy.encoder({"observation": torch.arange(len(values))[:, None]})
        scaled, _ = learner.actor_terms(features, torch.zeros(len(values), 1))
    assert (scaled * metrics["replay/reward_scale"]).tolist() == pytest.approx(values, abs=0.06)


def test_hindsight_is_chosen_by_itself_and_solves_what_a_sparse_reward_alone_does_not():
    options = SMALL | {"steps": 2000, "learning_rate": 3e-3, "gamma": 0.9, "final_episodes": 40, "hidden": [64, 64]}
    options |= {"critic_hidden": [64, 64]}
    with_goals, without = (train(partial(Reach, radius=0.05), **options | more) for more in ({}, {"her": False}))
    assert with_goals.options["her"]
    assert with_goals.results["success_rate"] >= 0.8
    assert without.results["success_rate"] <= 0.5


@pytest.mark.parametrize("has_rewards", [True, False])
def test_demonstrations_fill_half_of_each_batch(has_rewards):
    gambol.record(expert, Reach, episodes=4, frames=False, out="demos", quiet=True)
    for path in () if has_rewards else Path("demos").iterdir():
        np.savez(path, **{name: array for name, array in np.load(path).items() if name != "reward"})
    with trainer(Reach, demos="demos", her=False, n_step_return=1, prior="BROWN", **BRIEF) as run:
        run.advance()
        drawn = run.algorithm.replay.draw(batches=3)
        divisor = run.algorithm.replay.metrics()["replay/reward_scale"]
    seen = {name.split("'")[1]: rows for name, rows in drawn.states.observations.items()}
    is_experts = np.isclose(expert(seen), drawn.actions, atol=1e-6).all(axis=1)
    assert is_experts.reshape(3, 8).sum(axis=1).tolist() == [4, 4, 4]
    arrived = drawn.next_states.observations["observation['achieved_goal']"]
    np.testing.assert_allclose(
        drawn.rewards * divisor, Reach().compute_reward(arrived, seen["desired_goal"], {}), atol=1e-5
    )
    # A Brownian prior expects the last action again, before its tanh.
    np.testing.assert_allclose(np.tanh(drawn.next_states.prior_means), drawn.actions, atol=6e-3)


def test_demonstrations_without_rewards_need_a_goal_env():
    np.savez("demo.npz", observation=np.zeros((5, 1)), action=np.ones((4, 1)))
    with pytest.raises(InputError, match="no rewards, and only a goal env"):
        train(AnySpaces, demos="demo.npz", out="run", **BRIEF)
    assert not Path("run").exists()


class Drifting(Signal):
    """Its reward is the number of batches that it has seen."""

    follows_envs = False
    batches = 0

    def reward(self, batch):
        return torch.full(batch.valid.shape, float(self.batches))

    def update(self, batch):
        self.batches += 1


class Episodic(Drifting):
    follows_envs = True


@pytest.mark.parametrize(("signal", "bonuses"), [(Drifting, {3}), (Episodic, {0, 1, 2})])
def test_a_bonus_is_scored_when_it_is_drawn_unless_it_follows_episodes(signal, bonuses):
    options = {"signals": [signal, "extrinsic:strength=0"], "n_step_return": 1, "learning_starts": 999}
    with trainer(Walk, **BRIEF | options) as run:
        for _ in range(3):
            run.advance()
        rewards = run.algorithm.replay.draw(batches=30).rewards
    assert set(np.unique(rewards / rewards.max() * max(bonuses)).round(4)) == bonuses


@pytest.mark.parametrize(
    "options",
    [
        *({"noise": noise} for noise in NOISES),
        *({"std": std, "prior": "RBF_1"} for std in STD_HEADS),
        {"signals": ["curiosity", "rnd", "e3b", "gail:demos=demos"], "steps": 160, "updates_per_step": 0.2},
        {"envs": 3, "clip_reward": 0.5, "action_rate_penalty": 1, "f_sigma": 0.5, "normalize_obs": False},
    ],
    ids=lambda options: "-".join(map(str, options.values()))[:30],
)
def test_every_option_trains_with_finite_metrics(options):
    if "signals" in options:
        gambol.record(None, Walk, episodes=1, frames=False, out="demos", quiet=True)
    seen = []
    train(Walk, callback=seen.append, **BRIEF | {"learning_starts": 88} | options)
    assert seen[-1]["train/n_updates"] > 0
    assert np.isfinite([value for metrics in seen for value in metrics.values()]).all()
    assert ("Losses/RND Loss" in seen[-1]) == ("signals" in options)


def test_compiled_acting_and_features_equal_the_policys_own():
    with trainer(Aim, prior="RBF_1", f_sigma=0.7, **BRIEF | {"learning_starts": 16}) as run:
        run.advance()
        policy, states = run.policy, run.algorithm.replay.draw(batches=1).states
        np.testing.assert_allclose(vector_features(policy, states), encode(policy, states, None), atol=1e-6)
        compiled = run.algorithm.make_actor(make_noise("SDE", (8, 2), 0))
    noise = make_noise("SDE", (8, 2), 0)
    our_state, their_state = policy.initial_state(8), policy.initial_state(8)
    tensors = {name: torch.from_numpy(rows) for name, rows in states.observations.items()}
    for _ in range(5):
        actions, our_state = compiled.draw(states.observations, our_state)
        with torch.no_grad():
            expected, their_state, prior_mean = policy.step(tensors, their_state, noise.sample)
        np.testing.assert_allclose(actions, expected, atol=1e-4)
        np.testing.assert_allclose(compiled.prior_means, prior_mean, atol=1e-3)


def test_emission_adds_the_gradient_through_the_last_action():
    options = {"prior": "BROWN", "window": 1, "init_std": 1, "temporal_gradient_emission": True, "envs": 1}
    with trainer(Walk, **BRIEF | options) as run:
        run.algorithm.replay.add(collect(run, 30))
        drawn, learner = run.algorithm.replay.draw(batches=1, lags=1), run.algorithm.learner
    assert isinstance(learner, EmittingLearner)
    features, past = (encode(run.policy, states, None) for states in (drawn.states, drawn.past_states))
    slopes = []
    for weight in (0.0, 1.0):
        learner.past = Past(past[:, None], torch.full((8, 1), weight))
        actions, _ = learner.sample(features, torch.zeros(8, 2))
        slopes.append(torch.autograd.grad(actions.atanh().sum(), learner.actor.head.bias)[0])
    # With σ = 1, the prior's weight g is 1 / (1 + v), and the mean is (1 − g)·μ + g·m.
    g = 1 / (1 + learner.prior_variance)
    torch.testing.assert_close(slopes[0], torch.full((2,), 8 * (1 - g)))
    torch.testing.assert_close(slopes[1], torch.full((2,), 8 * (1 - g) * (1 + g)))


@pytest.mark.parametrize("shape", [(40, 44, 3), (2, 3, 40, 44)])
def test_a_random_shift_moves_all_of_an_image_by_a_few_pixels(shape):
    (field,) = ObservationLayout(spaces.Box(0, 255, shape, np.uint8)).fields
    image = np.zeros((40, 44, 1), np.uint8) + np.zeros(field.image.channels, np.uint8)
    image[20, 30] = 255
    stored = image if len(shape) == 3 else image.transpose(2, 0, 1).reshape(shape)
    shifted = random_shift(np.stack([stored] * 300), field, np.random.default_rng(0))
    places = {tuple(np.argwhere(field.image.channels_last(each).min(axis=-1))[0]) for each in shifted}
    assert places == {(20 + down, 30 + right) for down in range(-2, 3) for right in range(-2, 3)}


@pytest.mark.parametrize("backend", BACKENDS)
def test_fine_tuning_keeps_the_actor_still_until_its_new_critics_have_learnt(backend):
    parent = train(Walk, **BRIEF)
    parent.save("parent")
    options = {"init": "parent", "batch_size": 8, "critic_hidden": [8], "hidden": [32], "backend": backend}
    seen = []
    waiting, moving = (train(Walk, learning_starts=first, callback=seen.append, **options) for first in (96, 64))
    assert waiting.options["algo"] == "sac"
    assert seen[2]["train/n_updates"] == 88
    assert torch.equal(waiting.policy.actor.head.weight, parent.policy.actor.head.weight)
    assert not torch.equal(moving.policy.actor.head.weight, parent.policy.actor.head.weight)
    with pytest.raises(InputError, match="is of sac, whose networks differ"):
        train(Walk, init="parent", algo="ppo", hidden=[32])


def test_the_exported_graph_matches_predict():
    train(partial(AnySpaces, action_space=spaces.Box(0, 4, (2,))), prior="RBF_1", out="run", **BRIEF)
    agent = gambol.load("run")
    agent.policy.actor.head.weight.data *= 100
    agent.export_onnx("policy.onnx")
    session, state, history = onnxruntime.InferenceSession("policy.onnx"), None, np.zeros((3, 64, 2), np.float32)
    names = [each.name for each in session.get_inputs()]
    for observations in np.random.default_rng(0).uniform(-1, 1, (6, 3, 1)).astype(np.float32):
        expected, state = agent.predict(observations, state)
        actions, history, *_ = session.run(None, dict(zip(names, [observations, history], strict=True)))
        np.testing.assert_allclose(actions, expected, atol=1e-4)
    assert "Temperature" in Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {}, "needs continuous actions.*Take --algo ppo"),
        (partial(AnySpaces, action_space=spaces.Box(0, np.inf, (1,))), {}, "infinite one.*take --algo ppo"),
        (Walk, {"memory": "gru"}, "Use --frame-stack"),
        (Walk, {"activation": "tanh"}, "ReLU"),
        (Walk, {"normalize_reward": False}, "fit their bins"),
        (Walk, {"n_epochs": 3}, "only to ppo"),
        (Walk, {"her": True}, "needs a goal env"),
        (Walk, {"temporal_gradient_emission": True}, "without a prior"),
        (Walk, {"signals": "rnd:gamma=0.5"}, "gamma of its own"),
        (Walk, {"std": "DIAG", "backend": "compiled"}, "CONT_DIAG"),
        (Walk, {"critic_hidden": [8192] * 4}, "the limit is"),
    ],
)
def test_what_cannot_apply_is_refused_with_the_alternative(env, options, message):
    with pytest.raises(InputError, match=message):
        train(env, out="run", **BRIEF | options)
    assert not Path("run").exists()


def test_a_compute_reward_that_takes_no_batches_is_named():
    class OneByOne(Reach):
        def compute_reward(self, achieved, desired, info):
            return -float(np.linalg.norm(achieved - desired))

    with pytest.raises(InputError, match=r"rewards of shape \(\) for \d+ goals.*--no-her"):
        train(OneByOne, **BRIEF)


def test_a_wrapper_that_changes_the_reward_of_a_goal_env_gets_a_notice(notices):
    train(lambda: gymnasium.wrappers.TransformReward(Reach(), lambda reward: 2 * reward), **BRIEF)
    assert [text[:46] for text in notices()] == ["A step paid -2 where compute_reward gives -1. "]


def test_a_sweep_over_algorithms_gives_each_its_own_options_and_the_report_compares_them(run):
    brief = ("--steps", 64, "--n-steps", 8, "--final-episodes", 1, "--eval-every", 0, "--critic-hidden", 8)
    runs = expand(
        {}, parse_settings([("sweep", ["algo=ppo,sac"]), ("tau", 0.1), ("n_epochs", 2)], table=OPTIONS | LAUNCH)
    )
    assert [sorted(settings) for settings in runs.values()] == [["algo", "n_epochs"], ["algo", "tau"]]
    assert run("train", "Pendulum-v1", "--algo", "sac", "--out", "runs/sac", *brief)[0] == 0
    assert run("train", "Pendulum-v1", "--out", "runs/ppo", *brief[:-2])[0] == 0
    status, table = run("report", "runs")
    assert (status, "sac" in table, "ppo" in table) == (0, True, True)


def test_the_headline_says_that_hindsight_was_chosen_and_the_logged_jitter_is_steady(capsys):
    seen = []
    agent = gambol.train(Reach, final_episodes=0, eval_every=0, callback=seen.append, **BRIEF | {"steps": 320})
    assert "goals are relabelled by hindsight" in capsys.readouterr().err
    assert seen[-1]["rollout/jitter"] == agent.results["jitter"]


class LateReward(gymnasium.Env):
    """Pays nothing before its 120th step."""

    observation_space = action_space = UNIT
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(UNIT.shape, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(UNIT.shape, np.float32), float(self.steps >= 120), False, self.steps % 10 == 0, {}


def test_learning_waits_until_a_reward_has_differed(caplog):
    rows = []
    train(LateReward, **BRIEF | {"steps": 160, "envs": 1, "n_steps": 8, "callback": rows.append})
    updates = {row["time/total_timesteps"]: row.get("train/n_updates", 0) for row in rows}
    assert (updates[112], updates[160]) == (0, 160 - 112)
    assert caplog.text.count("Every reward so far is the same") == 1
