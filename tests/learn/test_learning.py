"""Whole runs on envs whose true values and best actions are known."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import BACKENDS, collect, prepare, train, trainer
from toy_envs import UNIT, AnySpaces, Constant, Counter, Match, Walk

import gambol
from gambol.config.options import STD_HEADS
from gambol.errors import GambolError
from gambol.explore import Prior
from gambol.explore.noise_table import NOISES

VALUE_LEARNING = {
    "gamma": 0.5,
    "normalize_reward": False,
    "learning_rate": 0.02,
    "lr_schedule": "linear",
    "prior": None,
}


def values(agent, observations):
    policy = agent.policy
    return policy.values(policy.encoder({"observation": torch.tensor(observations)[:, None]})).detach().ravel().tolist()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_values_end_at_a_termination_and_run_on_past_a_time_limit(algo, backend):
    options = VALUE_LEARNING | {"algo": algo, "backend": backend, "steps": 1500 if algo == "ppo" else 8000}
    assert values(train(Counter, **options), [0.0, 1, 2]) == pytest.approx([1.75, 1.5, 1], abs=0.03)
    assert values(train(partial(Constant, terminates=False), **options), [0.0]) == pytest.approx([2], abs=0.03)


def test_a_time_limit_bootstraps_from_the_final_observation_and_its_prior_mean():
    options = {"gamma": 0.5, "gae_lambda": 0, "normalize_reward": False, "normalize_obs": False, "prior": "BROWN"}
    with trainer(partial(Counter, terminates=False), envs=1, **options) as run:
        rollout = collect(run, 5)
        sent = rollout.actions.clip(-1, 1).ravel()
        np.testing.assert_allclose(rollout.prior_means.ravel(), [0, *sent[:2], 0, *sent[3:]], atol=1e-6)
        final_value = run.policy.values(torch.tensor([[3.0, sent[2]]])).item()
        assert prepare(run, rollout).targets[2].item() == pytest.approx(1 + 0.5 * final_value, abs=1e-5)


def test_without_a_critic_the_advantage_is_the_return():
    with trainer(
        Counter, envs=1, algo="a2c", use_gae=False, use_critic=False, gamma=0.5, normalize_reward=False
    ) as run:
        assert prepare(run, collect(run, 6)).advantages.tolist() == [1.75, 1.5, 1] * 2
        assert "train/value_loss" not in run.advance()


@pytest.mark.parametrize("std", ["DIAG", "CONT_FULL"])
def test_the_stored_likelihood_is_that_of_rho_given_the_episodes_history(std):
    options = {"prior": "RBF_1", "window": 4, "f_sigma": 0.5, "std": std, "noise": "white"}
    with trainer(partial(AnySpaces, length=99), envs=1, **options) as run:
        rollout = collect(run, 8)
        actions, prior = torch.tensor(rollout.actions[:, 0]), Prior("RBF_1", 4)
        mean = run.policy.actor(torch.tensor(np.c_[rollout.observations["observation"][7], rollout.prior_means[7]]))[1]
        centre, spread = prior.condition(actions[None, :7].clamp(-1, 1), mean, 1.0)
        expected = torch.distributions.Normal(centre, 0.5 * spread).log_prob(actions[7]).item()
        assert prepare(run, rollout).log_probs[7].item() == pytest.approx(expected, abs=1e-4)


COMBINATIONS = [
    *({"noise": noise} for noise in NOISES),
    *({"std": std, "prior": prior} for std in STD_HEADS for prior in (None, "RBF_1")),
    *({"prior": prior, "noise": "COLOR_0.5"} for prior in ("SE", "BROWN_0.5", "PINK")),
    {"prior": lambda s, t: 0.5 ** abs(s - t)},
    {"prior": "RBF_1", "ratio": "pi"},
    {"std": "CONT_FULL", "prior": "RBF_1", "msqrt_induces_full": True, "f_sigma": 0.7},
    {"std_map": "exp", "activation": "relu", "ortho_init": False},
    # With a wide σ the best mean lies past the bound, where A2C's undamped steps take it before σ has shrunk.
    {"algo": "a2c", "steps": 12_000, "n_steps": 8, "init_std": 0.3},
    {"algo": "a2c", "steps": 12_000, "n_steps": 8, "init_std": 0.3, "std": "FULL", "prior": "RBF_1"},
]


@pytest.mark.parametrize(
    "options", COMBINATIONS, ids=lambda options: "-".join(map(str, options.values()))[:40].split("<")[0]
)
def test_every_combination_learns_the_best_action(options):
    base = {"steps": 5000, "envs": 16, "hidden": [16], "learning_rate": 5e-3, "lr_schedule": "linear", "prior": None}
    agent = train(Match, **base | ({} if "algo" in options else {"n_epochs": 4}) | options)
    action, _ = agent.predict(np.array([7, 8]))
    assert action["side"].tolist() == [3, 4]
    np.testing.assert_allclose(action["force"], [[1, 1], [3, 3]], atol=0.45)


def test_rewards_that_dwarf_their_differences_still_teach():
    agent = train(partial(Match, offset=100.0), steps=20_000, envs=16, hidden=[16], learning_rate=3e-3)
    assert agent.predict(np.array([7, 8]))[0]["side"].tolist() == [3, 4]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ({}, {"batch_size": 31}),
        ({}, {"envs": 1, "n_steps": 1, "steps": 5}),
        ({"length": 1, "reward": 0.0}, {}),
        ({"reward": 1.0, "observation_space": Box(2, 2, (1,))}, {}),
        ({"reward": 1e6}, {}),
        ({"reward": 1e6}, {"normalize_reward": False}),
        ({"reward": np.array([1.0])}, {"algo": "a2c"}),
    ],
)
def test_awkward_batches_and_rewards_give_no_nan(env, options, backend):
    seen = []
    agent = train(partial(AnySpaces, **env), backend=backend, callback=seen.append, **options)
    assert np.isfinite([value for metrics in seen for value in metrics.values()]).all()
    assert np.isfinite(agent.predict(agent.observation_space.sample())[0]).all()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("backend", BACKENDS)
def test_divergence_stops_the_run_before_it_is_saved(backend):
    with pytest.raises(GambolError, match="no longer finite"):
        train(partial(AnySpaces, reward=1e38), normalize_reward=False, backend=backend, out="run")
    assert gambol.load("run").steps == 0


def test_evaluating_an_env_that_never_ends_hits_a_limit_and_says_so(notices):
    agent = train(partial(Counter, length=-1), eval_step_limit=30)
    assert agent.results["return_mean"] == 30
    assert len(notices()) == 1
    assert "step limit of 30" in notices()[0]
    assert gambol.evaluate(agent, partial(Counter, length=-1), episodes=1)["return_mean"] == 5000


def test_jitter_is_that_of_the_actions_sent_in_the_last_tenth():
    made = []

    def make():
        made.append(AnySpaces(action_space=Box(np.float32([0, -5]), np.float32([1, 5]))))
        return made[-1]

    def jitter(actions, first):
        changes = [((b - a) / [1, 10]) ** 2 for t, (a, b) in enumerate(pairwise(actions), 1) if t % 5 and t >= first]
        return np.mean(changes)

    agent = train(make, envs=1, n_steps=7, steps=140, learning_rate=0.01)
    assert agent.results["jitter"] == pytest.approx(jitter(made[0].actions[:140], 126), rel=1e-5)
    assert gambol.evaluate(agent, env := make(), stochastic=True)["jitter"] == pytest.approx(
        jitter(env.actions, 0), rel=1e-5
    )
    assert train(partial(AnySpaces, UNIT, Discrete(2))).results["jitter"] is None


def test_the_rate_penalty_smooths_actions_and_leaves_the_reported_return_alone():
    options = {"steps": 6000, "n_steps": 64, "learning_rate": 3e-3, "noise": "white", "prior": None}
    env = partial(AnySpaces, length=20, reward=0.0)
    plain, penalised = (train(env, action_rate_penalty=weight, **options).results for weight in (0, 1))
    assert penalised["jitter"] < plain["jitter"] / 2
    assert penalised["return_mean"] == 0


def test_schedules_fall_linearly_and_a_target_kl_cuts_updates_short():
    seen = []
    train(Walk, lr_schedule="linear", clip_schedule="linear", learning_rate=0.03, clip_range=0.3, callback=seen.append)
    assert [metrics["train/learning_rate"] for metrics in seen] == pytest.approx([0.03, 0.02, 0.01])
    assert [metrics["train/clip_range"] for metrics in seen] == pytest.approx([0.3, 0.2, 0.1])
    train(Walk, learning_rate=0.03, target_kl=0.01, callback=seen.append)
    assert seen[-1]["train/n_updates"] < seen[2]["train/n_updates"] == 30
