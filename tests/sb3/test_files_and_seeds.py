"""Whatever Stable-Baselines3 offers beside `learn` keeps the prior, the std head and the seed."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy

from gambol.errors import GambolError, InputError
from gambol.explore import Prior, SmoothGaussian
from gambol.sb3 import SmoothPPO, SmoothSAC, load_policy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BOTH = pytest.mark.parametrize("kind", [SmoothPPO, SmoothSAC])
PLAIN = {SmoothPPO: PPO, SmoothSAC: SAC}
OBSERVATION = np.float32([0.6, 0.8, 1])
SMOOTH = {"prior": lambda s, t: 0.1 * np.exp(-((s - t) ** 2)), "window": 4, "std": "CONT_DIAG"}


def make(kind, policy="MlpPolicy", **options):
    own = {"n_steps": 8, "n_epochs": 1} if issubclass(kind, PPO) else {"learning_starts": 4, "buffer_size": 50}
    return kind(policy, "Pendulum-v1", batch_size=4, seed=0, policy_kwargs={"net_arch": [8]}, **own | options)


def episode(actor, deterministic=True):
    state, actions = None, []
    for _ in range(4):
        action, state = actor.predict(OBSERVATION, state, deterministic=deterministic)
        actions.append(action.item())
    return actions


@BOTH
def test_every_way_to_save_or_copy_keeps_the_prior_and_the_head(kind):
    model = make(kind, **SMOOTH).learn(8)
    expected = episode(model)
    assert len(set(expected)) == 4  # The history moves the action.
    model.save("model")
    model.policy.save("policy.pt")
    others = [model.policy, copy.deepcopy(model.policy), load_policy("policy.pt"), type(model.policy).load("policy.pt")]
    others += [kind.load("model"), PLAIN[kind].load("model")]
    if kind is SmoothSAC:
        model.actor.save("actor.pt")
        others.append(load_policy("actor.pt"))
    for other in others:
        assert episode(other) == expected
    with pytest.raises(TypeError, match="gambol_sb3_load_policy"):
        model.policy.plain_class.load("policy.pt")
    with pytest.raises(InputError, match="SmoothPPO and SmoothSAC"):
        PLAIN[kind].load("model", gymnasium.make("Pendulum-v1")).learn(8)


@BOTH
def test_files_with_a_noise_alone_need_no_gambol(kind):
    model = make(kind, noise="perlin").learn(8)
    model.policy.save("policy.pt")
    model.save("model")
    assert "gambol" not in str(torch.serialization.get_unsafe_globals_in_checkpoint("policy.pt"))
    plain = PLAIN[kind].load("model")
    assert type(plain.policy).__module__.startswith("stable_baselines3")
    assert episode(type(plain.policy).load("policy.pt")) == episode(plain) == episode(model)
    assert episode(pickle.loads(pickle.dumps(model.policy))) == episode(model)
    assert load_policy("policy.pt").exploration.settings.noise == "perlin"
    plain.policy.save("plain.pt")
    with pytest.raises(InputError, match="its own class"):
        load_policy("plain.pt")


@BOTH
def test_a_seed_repeats_sampling_and_learning(kind):
    model = make(kind, prior="RBF_1")
    sampled = []
    for seed in (1, 1, 2):
        model.set_random_seed(seed)
        sampled.append(episode(model, deterministic=False))
    assert sampled[0] == sampled[1] != sampled[2]

    def learn(first_seed):
        other = make(kind, prior="RBF_1")
        other.set_random_seed(first_seed)
        other.set_random_seed(5)
        return episode(other.learn(8))

    assert learn(1) == learn(2)


@BOTH
def test_a_plain_model_loads_with_smoothing_added_and_a_smooth_one_with_the_prior_removed(kind, notices):
    plain = make(PLAIN[kind]).learn(8)
    plain.save("plain")
    env = gymnasium.make("Pendulum-v1")
    with_head = kind.load("plain", env, std="CONT_DIAG")
    assert episode(with_head) == episode(plain)
    assert "new CONT_DIAG head" in notices()[0]
    if kind is SmoothPPO:
        torch.testing.assert_close(with_head.policy.std_head(torch.ones(8)), plain.policy.log_std.exp())
    before = with_head.policy.exploration.distribution.head.bias.item()
    assert with_head.learn(8).policy.exploration.distribution.head.bias.item() != before

    kind.load("plain", env, prior="RBF_1", std="DIAG").learn(8).save("smooth")
    assert kind.load("smooth", env, prior="none").learn(8).predict(OBSERVATION)[1] is None
    for std in (None, "CONT_DIAG"):
        with pytest.raises(GambolError, match="another std head"):
            kind.load("smooth", std=std)


@BOTH
@pytest.mark.parametrize("options", [{}, {"prior": "RBF_1"}])
def test_a_nan_observation_is_refused_as_in_stable_baselines3(kind, options):
    for model in (make(PLAIN[kind]), make(kind, **options)):
        with pytest.raises(ValueError, match=r"(?i)nan"):
            model.predict(np.float32([np.nan, 0, 0]))


def test_the_replay_buffer_can_be_sampled_saved_and_loaded_before_training():
    model = make(SmoothSAC, prior="RBF_1", learning_starts=99).learn(8)
    assert model.replay_buffer.sample(3).actions.shape == (3, 1)
    model.save_replay_buffer("buffer")
    other = make(SmoothSAC, prior="RBF_1")
    other.load_replay_buffer("buffer")
    assert other.learn(8).replay_buffer.size() == 16
    without = make(SmoothSAC)
    with pytest.raises(InputError, match="filled with a prior"):
        without.load_replay_buffer("buffer")
    assert without.replay_buffer.size() == 0


def test_sac_learns_each_sampled_row_with_the_priors_mean_of_that_row():
    model = make(SmoothSAC, prior="RBF_1", learning_starts=99).learn(8)
    buffer, actor = model.replay_buffer, model.actor
    actor.replay_buffer = buffer
    batch = buffer.sample(6)
    taken = torch.from_numpy(buffer.actions[:8, 0, :1]).clamp(-0.995, 0.995).atanh()
    steps = [np.flatnonzero((buffer.observations[:8, 0] == row).all(axis=1))[0] for row in batch.observations.numpy()]
    for observations, later in ((batch.observations, 0), (batch.next_observations, 1)):
        history = torch.stack([torch.cat([torch.zeros(8, 1), taken[: step + later]])[-8:] for step in steps])
        mean, log_std, _ = actor.get_action_dist_params(observations)
        torch.manual_seed(0)
        actions, _ = actor.action_log_prob(observations)
        torch.manual_seed(0)
        expected = SmoothGaussian(mean, log_std.exp(), Prior("RBF_1"), history).sample(torch.randn(6, 1))
        torch.testing.assert_close(actions, expected.tanh())


class Counting(ActorCriticPolicy):
    calls = 0

    def forward(self, obs, deterministic=False):
        self.calls += 1
        return super().forward(obs, deterministic)


class Meddling(BaseCallback):
    """Calls the policy with other observations at every chance."""

    def _on_step(self):
        self.model.policy(torch.zeros(5, 3), deterministic=True)
        assert "forward" not in vars(self.model.policy)
        return True

    _on_rollout_start = _on_rollout_end = _on_step


def test_a_custom_policy_and_a_callback_that_calls_it_change_nothing():
    custom = make(SmoothPPO, Counting, **SMOOTH).learn(16, Meddling())
    assert isinstance(custom.policy, Counting)
    assert custom.policy.calls == 16 + 16 + 4
    assert episode(custom) == episode(make(SmoothPPO, **SMOOTH).learn(16))
