"""The kernels against autograd and the reference path, over random shapes."""

import copy
import math
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from helpers import ROOT, train, trainer
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gambol.algorithms.actor_critic.samples import Samples
from gambol.config.options import STD_HEADS, Config, ExploreOptions, NetOptions
from gambol.explore import make_noise
from gambol.explore.noise_table import NOISES
from gambol.learn.compiled import dense
from gambol.policy.network import Policy

SEEDS = st.integers(0, 2**31)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_pair(seed, algo="ppo"):
    """One random policy and algorithm, twice: on the reference path and on the compiled one."""
    rng = np.random.default_rng(seed)
    box, branches = Box(-2, 3, (int(rng.integers(1, 5)),)), MultiDiscrete(rng.integers(1, 6, rng.integers(1, 4)))
    actions, vector = pick(rng, box, box, branches, Tuple([branches, box])), Box(-9, 9, (int(rng.integers(1, 12)),))
    hidden = tuple(rng.integers(1, 40, rng.integers(1, 4)).tolist())
    net = NetOptions(hidden, pick(rng, "tanh", "relu", "elu"), normalize_obs=pick(rng, True, False))
    explore = ExploreOptions(
        prior=None if actions is branches else pick(rng, None, "RBF_1", "BROWN_0.3", "PINK"),
        window=int(rng.integers(1, 9)),
        ratio=pick(rng, "rho", "pi"),
        std=pick(rng, *(head for head in STD_HEADS if "FULL" not in head)),
        std_map=pick(rng, "softplus", "exp", "abs", "relu"),
        init_std=pick(rng, 0.3, 1.0, 2.5),
        min_std=0.2,
        f_sigma=pick(rng, 1.0, 0.7),
    )
    policy = Policy(pick(rng, vector, Tuple([Discrete(3), vector])), actions, net, explore, signals=pick(rng, 1, 3))
    for parameter in policy.parameters():
        parameter.data += torch.tensor(rng.normal(0, 0.6 / math.sqrt(parameter.shape[-1]), parameter.shape))
    policy.encoder.update(torch.tensor(rng.normal(1, 0.5, (9, policy.observations.features))))
    options = {
        "algo": algo,
        "normalize_advantage": pick(rng, True, False),
        "clip_range_vf": pick(rng, None, 0.2),
        "vf_coef": pick(rng, 0.0, 0.7),
        "ent_coef": pick(rng, 0.0, 0.3),
        "target_kl": pick(rng, None, 0.033),
        "max_grad_norm": pick(rng, None, 0.5),
        "learning_rate": 1e-3,
        "n_epochs": 2,
    }
    configs = [Config.from_flat(options | {"backend": backend}) for backend in ("torch", "compiled")]
    return rng, *(config.spec.load()(config, copy.deepcopy(policy), signals=(), envs=1) for config in configs)


def random_samples(rng, policy, count):
    def normal(*shape):
        return torch.tensor(rng.normal(size=shape), dtype=torch.float32)

    layout, inputs = policy.actions, normal(count, policy.observations.features + policy.prior_dims)
    choices = torch.tensor(rng.random((count, len(layout.branches))) * layout.branches // 1, dtype=torch.float32)
    actions = torch.cat([0.5 * normal(count, layout.dims), choices], dim=1)
    masks = torch.tensor(rng.random((count, pick(rng, 0, sum(layout.branches)))) < 0.5)
    if masks.numel():
        masks.scatter_(1, choices.long() + torch.tensor([columns.start for columns in layout.mask_columns]), value=True)
    with torch.no_grad():
        log_probs = policy.log_prob_and_entropy(inputs, actions, masks)[0] + 0.3 * normal(count)
        values = policy.values(inputs) + 0.3 * normal(count, policy.signals)
    return Samples(inputs, actions, log_probs, normal(count), values, normal(count, policy.signals), masks)


def assert_same_gradient(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=2e-5 * max(1, expected.abs().max()))


def assert_same_moves(compiled, reference, before):
    """The modules' own parameters must have moved, since checkpoints read those."""
    assert compiled.optimizer.steps == reference.optimizer.steps
    ours, theirs = (
        torch.cat([p.detach().ravel() for p in a.policy.parameters()]) - before for a in (compiled, reference)
    )
    assert (ours - theirs).norm() <= 5e-3 * theirs.norm()


@settings(max_examples=170)
@given(SEEDS, st.integers(1, 40))
def test_every_gradient_of_ppo_equals_autograds(seed, count):
    rng, reference, compiled = random_pair(seed)
    samples = random_samples(rng, reference.policy, count)
    objective = reference.objective(samples=count, remaining=1.0)
    expected, terms = reference.gradient(samples, objective)
    compiled.kernel.arrays.gradient[:] = np.nan  # so that an entry that is never written shows
    (row,) = compiled.run_epochs(samples, np.arange(count)[None], objective)
    np.testing.assert_allclose(row, [*(term.item() for term in terms), expected.norm()], rtol=2e-4, atol=1e-4)
    assert_same_gradient(compiled.kernel.arrays.gradient, expected)


@settings(max_examples=80)
@given(SEEDS, st.integers(1, 40))
def test_every_gradient_of_a2c_equals_autograds(seed, count):
    rng, reference, compiled = random_pair(seed, algo="a2c")
    samples = random_samples(rng, reference.policy, count)
    compiled.kernel.arrays.gradient[:] = np.nan
    (expected, expected_terms), (got, terms) = (side.gradient(samples) for side in (reference, compiled))
    np.testing.assert_allclose(terms, expected_terms, rtol=2e-4, atol=1e-4)
    assert_same_gradient(got, expected)
    assert torch.equal(compiled.optimizer.weights, reference.optimizer.weights)


@settings(max_examples=60)
@given(SEEDS, st.integers(1, 50), st.integers(1, 50))
def test_whole_updates_of_ppo_equal_the_references(seed, count, batch_size):
    rng, reference, compiled = random_pair(seed)
    samples = random_samples(rng, reference.policy, count)
    objective = reference.objective(samples=count, remaining=1.0)._replace(batch_size=max(batch_size, count // 5))
    before = reference.optimizer.weights.clone()
    for _ in range(2):
        log_probs, _ = reference.policy.log_prob_and_entropy(samples.inputs, samples.actions, samples.masks)
        ratios = (log_probs - samples.log_probs).exp()
        assume(((ratios - 1).abs() - objective.clip_range).abs().min() > 1e-5)  # there, rounding decides the clip
        orders = np.stack([rng.permutation(count) for _ in range(2)])
        logs = [side.run_epochs(samples, orders, objective) for side in (compiled, reference)]
        np.testing.assert_allclose(*logs, rtol=2e-3, atol=1e-3)
    assert_same_moves(compiled, reference, before)


@settings(max_examples=25)
@given(SEEDS, st.integers(1, 50))
def test_whole_updates_of_a2c_equal_the_references(seed, count):
    rng, reference, compiled = random_pair(seed, algo="a2c")
    samples = random_samples(rng, reference.policy, count)
    before = reference.optimizer.weights.clone()
    for side in (compiled, reference):
        side.rewards.is_on = np.ones(side.policy.signals, bool)
    for _ in range(3):
        assert compiled.update(samples, 1.0) == pytest.approx(reference.update(samples, 1.0), rel=2e-3, abs=1e-3)
    assert_same_moves(compiled, reference, before)


@settings(max_examples=120)
@given(SEEDS, st.sampled_from(list(NOISES)), st.integers(1, 5))
def test_acting_equals_the_policys_step(seed, spec, envs):
    _, *algorithms = random_pair(seed)
    policy = algorithms[0].policy
    policy.observations.space.seed(seed)
    reference, compiled = (
        side.make_actor(make_noise(spec, (envs, policy.actions.outputs), seed)) for side in algorithms
    )
    assert type(reference) is not type(compiled)
    their_state, our_state = policy.initial_state(envs), policy.initial_state(envs)
    for _ in range(10):
        observations = policy.observations.stack([policy.observations.space.sample() for _ in range(envs)])
        expected, their_state = reference.draw(observations, their_state)
        got, our_state = compiled.draw(observations, our_state)
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(compiled.prior_means, reference.prior_means, rtol=1e-3, atol=1e-3)


def test_tanh_is_within_its_stated_error():
    points = np.concatenate([np.linspace(-12, 12, 4001), [1e30, -1e30]]).astype(np.float32)
    np.testing.assert_allclose([dense.tanh.py_func(x) for x in points], np.tanh(points), atol=7e-7, rtol=0)


def test_both_paths_train_to_nearly_the_same_weights():
    options = {"steps": 256, "prior": "RBF_1", "noise": "pink"}
    agents = [train("Pendulum-v1", backend=backend, **options) for backend in ("compiled", "torch")]
    torch.testing.assert_close(*(agent.policy.state_dict() for agent in agents), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "name", "reason"),
    [({}, "compiled", "MLP"), ({"backend": "torch"}, "torch", "--backend"), ({"std": "FULL"}, "torch", "diagonal")],
)
def test_the_path_is_chosen_with_a_reason(options, name, reason):
    with trainer("Pendulum-v1", **options) as run:
        assert (run.algorithm.backend.name, reason in run.algorithm.backend.reason) == (name, True)


PROGRAM = """
import gambol
from gambol.algorithms.ppo.kernel import ppo_update as update
print(gambol.__file__, gambol.train("Pendulum-v1", steps=2048, quiet=True, final_episodes=0, eval_every=0, prior="RBF")
      .results["weights_sha256"], len(update.stats.cache_hits), len(update.stats.cache_misses))
"""


def test_an_unwritable_installation_compiles_once_and_cached_kernels_give_the_same_bits(tmp_path):
    shutil.copytree(ROOT / "src/gambol", "site/gambol", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "site/gambol/algorithms/ppo/__pycache__").touch()  # a file in its place stops even root
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "GAMBOL_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (
        subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert first.stdout.startswith(str(tmp_path / "site"))
    assert ("Compiling" in first.stderr, "Compiling" in second.stderr) == (True, False)
    assert first.stdout.split()[-3:] == [second.stdout.split()[-3], "0", "1"]
    assert second.stdout.split()[-2:] == ["1", "0"]


def test_an_unwritable_cache_is_replaced_with_a_notice(tmp_path, monkeypatch, caplog):
    from gambol.nets.jit import cache_folder

    (tmp_path / "file").touch()
    monkeypatch.setenv("GAMBOL_CACHE_DIR", str(tmp_path / "file"))
    assert cache_folder.__wrapped__().is_dir()
    assert "GAMBOL_CACHE_DIR" in caplog.text
