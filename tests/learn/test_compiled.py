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
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from helpers import ROOT, stop_at, train, trainer
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gambol
from gambol.algorithms.actor_critic import passes
from gambol.algorithms.actor_critic.samples import Samples
from gambol.config.options import STD_HEADS, Config, ExploreOptions, NetOptions
from gambol.explore import make_noise
from gambol.explore.noise_table import NOISES
from gambol.learn.compiled import trunk
from gambol.nets.tensors import to_tensors, torch_threads
from gambol.policy.network import Policy
from gambol.policy.trunk import PolicyInputs

SEEDS = st.integers(0, 2**31)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_camera(rng):
    """An image of any layout and dtype, at a size for each plan of convolutions, mostly with padding."""
    side = pick(rng, 7, 10, 16, 19, 37)
    size = (side, side + int(rng.integers(4)))
    shape = pick(rng, size, (*size, 3), (2, *size), (2, *size, 3), (2, 3, *size))
    if side < 16 and rng.random() < 0.3:
        return MultiDiscrete(np.full((*size, 2), 3))
    return pick(rng, Box(0, 255, shape, np.uint8), Box(0, 255, shape, np.uint8), Box(-1, 3, shape, np.float64))


def random_observations(policy, count):
    return policy.observations.stack([policy.observations.space.sample() for _ in range(count)])


def random_pair(seed, algo="ppo", *, has_trunk=False):
    """One random policy and algorithm, twice: on the reference path and on the compiled one."""
    rng = np.random.default_rng(seed)
    box, branches = Box(-2, 3, (int(rng.integers(1, 5)),)), MultiDiscrete(rng.integers(1, 6, rng.integers(1, 4)))
    actions, vector = pick(rng, box, box, branches, Tuple([branches, box])), Box(-9, 9, (int(rng.integers(1, 12)),))
    hidden = tuple(rng.integers(1, 40, rng.integers(1, 4)).tolist())
    observations = pick(rng, vector, Tuple([Discrete(3), vector]))
    memory = None
    if has_trunk:
        memory, cameras = pick(rng, ("gru", 0), ("lstm", 0), ("gru", 1), ("lstm", 1), (None, 1), (None, 2))
        parts = {f"camera {index}": random_camera(rng) for index in range(cameras)}
        observations = Dict(parts if parts and rng.random() < 0.5 else parts | {"rest": observations})
    observations.seed(seed)
    net = NetOptions(
        hidden,
        pick(rng, "tanh", "relu", "elu"),
        normalize_obs=pick(rng, True, False),
        memory=memory,
        memory_size=int(rng.integers(1, 40)),
        image_features=int(rng.integers(1, 20)),
    )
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
    policy = Policy(observations, actions, net, explore, signals=pick(rng, 1, 3))
    for parameter in policy.parameters():
        inputs = parameter[0].numel() if parameter.ndim > 1 else len(parameter)
        parameter.data += torch.tensor(rng.normal(0, 0.6 / math.sqrt(inputs), parameter.shape))
    images = to_tensors(random_observations(policy, 2), policy.device)
    policy.update_moments(torch.tensor(rng.normal(1, 0.5, (9, policy.encoder.features))), images)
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

    layout, inputs = policy.actions, normal(count, policy.encoder.features + policy.prior_dims)
    if policy.trunk is not None:
        observations = to_tensors(random_observations(policy, count), policy.device)
        images = {field.name: observations[field.name] for field in policy.cameras}
        places = torch.tensor(np.cumsum(1 + (rng.random(count) < pick(rng, 0.0, 0.3, 1.0))))
        inputs = PolicyInputs(inputs, images, normal(count, policy.memory_width), places)
    choices = torch.tensor(rng.random((count, len(layout.branches))) * layout.branches // 1, dtype=torch.float32)
    actions = torch.cat([0.5 * normal(count, layout.dims), choices], dim=1)
    masks = torch.tensor(rng.random((count, pick(rng, 0, sum(layout.branches)))) < 0.5)
    if masks.numel():
        masks.scatter_(1, choices.long() + torch.tensor([columns.start for columns in layout.mask_columns]), value=True)
    with torch.no_grad():
        features = policy.features(inputs)
        log_probs = policy.log_prob_and_entropy(features, actions, masks)[0] + 0.3 * normal(count)
        values = policy.values(features) + 0.3 * normal(count, policy.signals)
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


def check_gradient_of_ppo(seed, count, *, has_trunk):
    rng, reference, compiled = random_pair(seed, has_trunk=has_trunk)
    samples = random_samples(rng, reference.policy, count)
    objective = reference.objective(samples=count, remaining=1.0)._replace(batch_size=count)
    expected, terms = reference.gradient(samples, objective)
    compiled.passes.adam.gradient[:] = np.nan  # so that what is left from an earlier minibatch shows
    (row,) = compiled.run_epochs(samples, np.arange(count)[None], objective)
    np.testing.assert_allclose(row, [*(term.item() for term in terms), expected.norm()], rtol=2e-4, atol=1e-4)
    assert_same_gradient(compiled.passes.adam.gradient, expected)
    return compiled.policy, compiled.passes.adam.gradient_of, expected


@settings(max_examples=120)
@given(SEEDS, st.integers(1, 40) | st.integers(400, 600))
def test_every_gradient_of_ppo_equals_autograds(seed, count):
    check_gradient_of_ppo(seed, count, has_trunk=False)


@settings(max_examples=40)
@given(SEEDS, st.integers(1, 16))
def test_every_gradient_through_cameras_and_time_equals_autograds(seed, count):
    policy, gradient_of, expected = check_gradient_of_ppo(seed, count, has_trunk=True)
    for parameter in policy.trunk.parameters():  # Each is held to its own scale, which may be far below the heads'.
        theirs = expected[parameter.storage_offset() :][: parameter.numel()].numpy()
        assert np.linalg.norm(gradient_of(parameter).ravel() - theirs) <= 1e-3 * np.linalg.norm(theirs) + 1e-7


@settings(max_examples=20)
@given(SEEDS, st.integers(2, 12), st.booleans())
def test_a_batch_that_is_cut_for_threads_and_for_the_cache_has_the_same_gradient(seed, count, has_trunk):
    with pytest.MonkeyPatch.context() as patch, torch_threads(3):
        patch.setattr(passes, "_LEAST_MULTIPLICATIONS_OF_A_THREAD", 0)
        patch.setattr(trunk, "_MOST_ROWS_AT_A_TIME", 3)
        check_gradient_of_ppo(seed, count, has_trunk=has_trunk)
        check_evaluation(seed, count, has_trunk=has_trunk)


def check_evaluation(seed, count, *, has_trunk):
    rng, reference, compiled = random_pair(seed, has_trunk=has_trunk)
    samples = random_samples(rng, reference.policy, count)
    acted = int(rng.integers(1, count + 1))
    valid = np.flatnonzero(np.r_[True, rng.random(acted - 1) < 0.8])
    with torch.no_grad():
        got, expected = (
            side._evaluate(samples.inputs, samples.actions[:acted], samples.masks[:acted], valid)
            for side in (compiled, reference)
        )
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


@settings(max_examples=20)
@given(SEEDS, st.integers(1, 40) | st.integers(400, 600))
def test_values_and_log_probabilities_of_a_rollout_equal_the_references(seed, count):
    check_evaluation(seed, count, has_trunk=False)


@settings(max_examples=50)
@given(SEEDS, st.integers(1, 40), st.booleans())
def test_every_gradient_of_a2c_equals_autograds(seed, count, has_trunk):
    rng, reference, compiled = random_pair(seed, algo="a2c", has_trunk=has_trunk)
    samples = random_samples(rng, reference.policy, count)
    order = torch.tensor(rng.permutation(count))  # A2C must put a memory's steps in order itself.
    samples = Samples(*(column[order] for column in samples))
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


@settings(max_examples=80)
@given(SEEDS, st.sampled_from(list(NOISES)), st.integers(1, 5), st.sampled_from([False, False, True]))
def test_acting_equals_the_policys_step(seed, spec, envs, has_trunk):
    _, *algorithms = random_pair(seed, has_trunk=has_trunk)
    policy = algorithms[0].policy
    reference, compiled = (
        side.make_actor(make_noise(spec, (envs, policy.actions.outputs), seed)) for side in algorithms
    )
    assert type(reference) is not type(compiled)
    their_state, our_state = policy.initial_state(envs), policy.initial_state(envs)
    for _ in range(10):
        observations = random_observations(policy, envs)
        expected, their_state = reference.draw(observations, their_state)
        got, our_state = compiled.draw(observations, our_state)
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(compiled.prior_means, reference.prior_means, rtol=1e-3, atol=1e-3)
        torch.testing.assert_close(our_state, their_state, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("memory", [None, "gru"])
def test_a_run_on_two_threads_resumes_exactly(memory, monkeypatch):
    monkeypatch.setattr(passes, "_LEAST_MULTIPLICATIONS_OF_A_THREAD", 0)
    options = {"memory": memory, "final_episodes": 0}
    one_thread, whole = (train("Pendulum-v1", threads=threads, **options).results for threads in (1, 2))
    train("Pendulum-v1", threads=2, out="run", callback=stop_at(64), **options)
    resumed = gambol.resume("run", quiet=True).results
    assert resumed["resumed_from"] == 64
    assert resumed["weights_sha256"] == whole["weights_sha256"] != one_thread["weights_sha256"]


@pytest.mark.parametrize("options", [{}, {"memory": "gru", "batch_size": 20}, {"memory": "lstm", "algo": "a2c"}])
def test_both_paths_train_to_nearly_the_same_weights(options):
    options = options | {"steps": 256, "prior": "RBF_1", "noise": "pink"}
    agents = [train("Pendulum-v1", backend=backend, **options) for backend in ("compiled", "torch")]
    torch.testing.assert_close(*(agent.policy.state_dict() for agent in agents), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "name", "reason"),
    [
        ({}, "compiled", "cover"),
        ({"memory": "gru"}, "compiled", "cover"),
        ({"backend": "torch"}, "torch", "--backend"),
        ({"std": "FULL"}, "torch", "diagonal"),
    ],
)
def test_the_path_is_chosen_with_a_reason(options, name, reason):
    with trainer("Pendulum-v1", **options) as run:
        assert (run.algorithm.backend.name, reason in run.algorithm.backend.reason) == (name, True)


PROGRAM = """
import gambol
from gambol.algorithms.actor_critic.kernels import add_gradient as update
print(gambol.__file__, gambol.train("Pendulum-v1", steps=2048, quiet=True, final_episodes=0, eval_every=0, prior="RBF")
      .results["weights_sha256"], len(update.stats.cache_hits), len(update.stats.cache_misses))
"""


def test_an_unwritable_installation_compiles_once_and_cached_kernels_give_the_same_bits(tmp_path):
    shutil.copytree(ROOT / "src/gambol", "site/gambol", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "site/gambol/algorithms/actor_critic/__pycache__").touch()  # a file in its place stops even root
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
