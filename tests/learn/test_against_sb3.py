"""Stable-Baselines3 and closed forms as independent answers."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import BACKENDS, trainer
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger
from toy_envs import UNIT

from gambol.algorithms.a2c.loss import a2c_loss
from gambol.algorithms.actor_critic.samples import Samples
from gambol.learn import advantages
from gambol.learn.compiled import advantages as compiled_advantages
from gambol.learn.reward_scale import RewardScale
from gambol.nets.adam import FlatAdam

ESTIMATORS = [advantages.gae, compiled_advantages.gae]


@given(st.integers(1, 20), st.integers(1, 4), st.floats(0, 1), st.integers(0, 999))
def test_advantages_equal_the_rollout_buffers(steps, envs, lam, seed):
    rng, gammas = np.random.default_rng(seed), np.array([0.9, 1.0])
    rewards, values, dones = (
        rng.normal(size=(steps, envs, 2)),
        rng.normal(size=(steps + 1, envs, 2)),
        rng.random((steps, envs)) < 0.2,
    )
    for signal, gamma in enumerate(gammas):
        buffer = RolloutBuffer(steps, UNIT, UNIT, "cpu", lam, gamma, envs)
        buffer.rewards[:], buffer.values[:], buffer.episode_starts[1:] = (
            rewards[..., signal],
            values[:-1, :, signal],
            dones[:-1],
        )
        buffer.compute_returns_and_advantage(torch.tensor(values[-1, :, signal]), dones[-1])
        for gae in ESTIMATORS:
            ours = gae(rewards, values[:-1], values[1:] * ~dones[..., None], dones, gammas, lam)
            np.testing.assert_allclose(ours[..., signal], buffer.advantages, atol=1e-5)


@pytest.mark.parametrize("gae", ESTIMATORS)
def test_lambda_one_gives_the_discounted_return(gae):
    values = np.array([5.0, -2, 7, 4]).reshape(4, 1, 1)
    ours = gae(np.ones((3, 1, 1)), values[:-1], values[1:], np.zeros((3, 1), bool), np.array([0.5]), 1.0)
    np.testing.assert_allclose((ours + values[:-1]).ravel(), [1.75 + 4 / 8, 1.5 + 4 / 4, 1 + 4 / 2])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_a_ppo_update_moves_the_weights_as_stable_baselines3_does(env, backend):
    shared = {
        "n_steps": 64,
        "batch_size": 64,
        "n_epochs": 8,
        "learning_rate": 0.01,
        "ent_coef": 0.02,
        "clip_range_vf": 0.3,
    }
    theirs = PPO("MlpPolicy", gymnasium.make(env), seed=0, device="cpu", **shared)
    _, callback = theirs._setup_learn(64)
    theirs.set_logger(Logger(None, []))
    theirs.collect_rollouts(theirs.env, callback, theirs.rollout_buffer, 64)
    data = next(theirs.rollout_buffer.get())
    gaussian = {"std_map": "exp", "min_std": 0, "prior": None} if env == "Pendulum-v1" else {}
    with trainer(env, hidden=[64, 64], backend=backend, **shared, **gaussian) as run:
        net, policy = theirs.policy.mlp_extractor, run.policy
        modules = [net.policy_net, theirs.policy.action_net, net.value_net, theirs.policy.value_net]
        sources = [p for module in modules for p in module.parameters()] + [theirs.policy.log_std for _ in gaussian][:1]
        for parameter, source in zip(policy.parameters(), sources, strict=True):
            parameter.data.copy_(source)
        columns = data.old_log_prob, data.advantages, data.old_values[:, None], data.returns[:, None]
        no_masks = torch.zeros(64, 0, dtype=torch.bool)
        objective = run.algorithm.objective(samples=64, remaining=1.0)
        log = run.algorithm.run_epochs(
            Samples(data.observations, data.actions.float(), *columns, no_masks),
            np.tile(np.arange(64), (8, 1)),
            objective,
        )
    theirs.train()
    for parameter, source in zip(policy.parameters(), sources, strict=True):
        torch.testing.assert_close(parameter, source, atol=2e-4, rtol=0)
    logged = theirs.logger.name_to_value
    assert logged["train/clip_fraction"] > 0
    expected = [logged[f"train/{tag}"] for tag in ("policy_gradient_loss", "value_loss", "entropy_loss")]
    np.testing.assert_allclose(log.mean(axis=0)[1:4] * [1, 1, -1], expected, rtol=1e-3)


def test_the_a2c_loss_sums():
    batch = Samples(None, None, None, torch.tensor([2.0, -1]), None, torch.tensor([[1.0], [0]]), None)
    terms = a2c_loss(
        torch.tensor([-1.0, -3]),
        torch.tensor([0.5, 1.5]),
        torch.tensor([[3.0], [4]]),
        batch,
        vf_coef=0.25,
        ent_coef=0.1,
    )
    assert [term.item() for term in terms[:4]] == pytest.approx([-1 + 0.25 * 10 - 0.1 * 2, -1, 10, 2])


def test_flat_adam_equals_torchs():
    ours, theirs = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3)
    theirs.load_state_dict(ours.state_dict())
    adam, optimizer = FlatAdam(ours), torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5)
    for inputs in torch.randn(30, 5, 4, generator=torch.Generator()):
        norm = adam.apply(adam.gradient(ours(inputs).square().mean()), 0.01, 0.5)
        optimizer.zero_grad()
        theirs(inputs).square().mean().backward()
        torch.testing.assert_close(norm, torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5))
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_rewards_are_divided_by_the_spread_of_each_envs_discounted_return():
    rng = np.random.default_rng(0)
    rewards, cuts = rng.normal(3, 1, (60, 3)), rng.random((60, 3)) < 0.1
    returns, running = [], np.zeros(3)
    for reward, cut in zip(rewards, cuts, strict=True):
        returns.append(running := 0.9 * running + reward)
        running = np.where(cut, 0, running)
    scale = RewardScale(3, 0.9)
    scaled = [scale(rewards[part], cuts[part], np.ones((30, 3), bool)) for part in (slice(30), slice(30, 60))]
    np.testing.assert_allclose(scaled[1], rewards[30:] / np.std(returns))
