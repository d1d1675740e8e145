import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ROOT
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.distributions import Distribution, SquashedDiagGaussianDistribution
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import AnySpaces, Walk

from gambol.errors import InputError
from gambol.explore import Prior, SmoothGaussian
from gambol.sb3 import SmoothDistribution, SmoothPPO, SmoothSAC, SquashedSmoothDistribution

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BOX = spaces.Box(np.float32([0, -4]), np.float32([1, 8]))


def brief(kind):
    own = {"n_steps": 64, "n_epochs": 1} if kind is SmoothPPO else {"learning_starts": 20, "batch_size": 16}
    return {"policy_kwargs": {"net_arch": [16]}, "seed": 0} | own


def sent(kind, steps=512, **options):
    env = AnySpaces(action_space=BOX, length=100)
    kind("MlpPolicy", env, **brief(kind) | {"learning_rate": 0.0} | options).learn(steps)
    return np.array(env.actions)


@pytest.mark.parametrize(("kind", "more"), [(SmoothPPO, {}), (SmoothSAC, {"train_freq": 256})])
def test_noise_and_prior_correlate_the_actions_that_the_env_gets(kind, more):
    ways = {"noise": "white"}, {}, {"noise": "white", "prior": "SE_0.25_1"}
    white, coloured, prior = (
        np.corrcoef(a[1:, 1], a[:-1, 1])[0, 1] for a in (sent(kind, **way, **more) for way in ways)
    )
    assert abs(white) < 0.15
    assert coloured > 0.3
    assert prior > 0.2


def test_the_distribution_is_the_priors_product_in_the_envs_units():
    prior, history = Prior("RBF_1"), torch.rand(5, 9, 2) * 2 - 1
    centre, scale, mean, std = torch.tensor([0.5, 2]), torch.tensor([0.5, 6]), torch.randn(5, 2), torch.tensor([0.3, 2])
    found = SmoothDistribution(2, "pink", prior=prior, bounds=(BOX.low, BOX.high), seed=0)
    found.prior_mean = prior.predict(history)
    actions = found.actions_from_params(mean, std.log())
    expected = SmoothGaussian((mean - centre) / scale, std / scale, prior, history)
    assert isinstance(found, Distribution)
    torch.testing.assert_close(found.mode(), centre + scale * expected.mode())
    torch.testing.assert_close(
        found.log_prob(actions), expected.log_prob((actions - centre) / scale) - scale.log().sum()
    )
    torch.testing.assert_close(found.entropy(), found.distribution.entropy().sum(dim=1))


def test_without_noise_or_prior_the_squashed_samples_and_their_gradients_are_sb3s():
    found = []
    for distribution in (SquashedSmoothDistribution(2, None), SquashedDiagGaussianDistribution(2)):
        torch.manual_seed(0)
        mean, log_std = (torch.randn(2, 6, 2) / 2).requires_grad_()
        actions, log_probs = distribution.log_prob_from_params(mean, log_std)
        found.append((actions, log_probs, *torch.autograd.grad((actions.sum(1) - log_probs).sum(), (mean, log_std))))
    torch.testing.assert_close(*found, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("std", [None, "CONT_FULL"])
def test_before_any_step_ppos_ratio_is_one(std):
    model = SmoothPPO(
        "MultiInputPolicy", make_vec_env(Walk, 2), prior="SE_0.25_1", std=std, learning_rate=0.0, **brief(SmoothPPO)
    )
    model.learn(256)
    assert model.logger.name_to_value["train/approx_kl"] < 1e-8
    assert np.abs(model.rollout_buffer.actions[:, 2:]).max() > 0.1


def test_sac_stores_the_priors_mean_before_and_after_each_action():
    env = AnySpaces(action_space=BOX, length=7)
    buffer = SmoothSAC("MlpPolicy", env, prior="RBF_1", **brief(SmoothSAC)).learn(30).replay_buffer
    actions, now, then = torch.from_numpy(buffer.actions[21:28, 0]).chunk(3, dim=1)
    expected = [Prior("RBF_1").predict(actions[:steps].clamp(-0.995, 0.995).atanh()) for steps in range(8)]
    torch.testing.assert_close((now, then), (torch.stack(expected[:-1]), torch.stack(expected[1:])))


@pytest.mark.parametrize("kind", [SmoothPPO, SmoothSAC])
@pytest.mark.parametrize("options", [{}, {"noise": "SDE", "prior": "RBF_1", "cond_noise": 0.1, "std": "CONT_DIAG"}])
def test_callbacks_normalising_evaluating_saving_and_loading_keep_working(kind, options):
    env, other = (VecNormalize(make_vec_env(Walk, count, seed=0)) for count in (2, 3))
    callbacks = [
        EvalCallback(other, n_eval_episodes=3, eval_freq=20, verbose=0),
        CheckpointCallback(30, ".", "c", True),
    ]
    model = kind("MultiInputPolicy", env, **brief(kind), **options).learn(100, callbacks)
    model.save("model")
    loaded, returns, other.training = kind.load("model", other), [], False
    for each in (model, loaded):
        other.seed(1)
        returns.append(evaluate_policy(each, other, 3, return_episode_rewards=True))
    assert returns[0] == returns[1]
    assert (loaded.noise, loaded.prior) == (options.get("noise"), options.get("prior"))
    before = [weights.clone() for weights in loaded.policy.parameters()]
    loaded.learn(60)
    assert any(not torch.equal(*pair) for pair in zip(before, loaded.policy.parameters(), strict=True))


def test_evaluating_changes_nothing_that_is_learnt():
    def learn(callback):
        model = SmoothPPO("MultiInputPolicy", Walk(), prior="RBF_1", **brief(SmoothPPO))
        return model.learn(128, callback).policy.state_dict()

    torch.testing.assert_close(learn(None), learn(EvalCallback(Walk(), eval_freq=30, deterministic=False, verbose=0)))


@pytest.mark.parametrize(("env", "options"), [("CartPole-v1", {}), ("Pendulum-v1", {"use_sde": True})])
def test_a_script_that_smoothing_does_not_apply_to_learns_as_before(env, options):
    models = (kind("MlpPolicy", env, **brief(SmoothPPO), **options).learn(64) for kind in (PPO, SmoothPPO))
    torch.testing.assert_close(*(model.policy.state_dict() for model in models))


def test_discrete_choices_follow_a_named_noise():
    env = AnySpaces(action_space=spaces.Discrete(3), length=100)
    SmoothPPO("MlpPolicy", env, noise="pink", **brief(SmoothPPO)).learn(256)
    assert (np.diff(np.ravel(env.actions)) == 0).mean() > 0.55


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {"prior": "RBF"}, "cannot apply"),
        ("Pendulum-v1", {"noise": "pinc"}, "PINK"),
        ("Pendulum-v1", {"noise": "pink", "use_sde": True}, "use_sde"),
        ("Pendulum-v1", {"cond_noise": 0.1}, "without a prior"),
    ],
)
def test_what_cannot_apply_is_refused(env, options, message):
    with pytest.raises(InputError, match=message):
        SmoothPPO("MlpPolicy", gymnasium.make(env), **options)


@pytest.mark.parametrize(
    ("kind", "expected"), [(SmoothPPO, [-0.040528, -0.075466, -0.081077]), (SmoothSAC, [0.016641, 0.032206, 0.035848])]
)
def test_the_samples_of_format_1_still_open(kind, expected):
    """They name gambol's buffer classes, which therefore cannot move."""
    model, state = kind.load(ROOT / "tests/samples/format-1/sb3" / kind.__name__, gymnasium.make("Pendulum-v1")), None
    for action in expected:
        found, state = model.predict(np.float32([0.6, 0.8, 1]), state, deterministic=True)
        assert found[0] == pytest.approx(action, abs=1e-5)
    assert model.learn(16, reset_num_timesteps=False).num_timesteps == 48
