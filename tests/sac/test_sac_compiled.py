import copy
from functools import partial

import numpy as np
import pytest
import torch

from gambol.algorithms.sac.compiled import products, tiles
from gambol.algorithms.sac.compiled.acting import ActingKernel
from gambol.algorithms.sac.compiled.update import CompiledUpdate
from gambol.algorithms.sac.compiled.warm_up import KERNELS, warm_up
from gambol.algorithms.sac.learner import Batch
from gambol.algorithms.sac.settings import ACTOR_HIDDEN, BATCH_SIZE, Settings
from gambol.nets.fingerprint import fingerprint


def update_in_torch(learner, batch, noise, learning_rate):
    learner.update(Batch(*map(torch.from_numpy, batch)), torch.from_numpy(noise), learning_rate)


def flatten(tree):
    if isinstance(tree, dict):
        return np.concatenate([flatten(tree[key]) for key in sorted(tree)])
    return np.ravel(tree)


def whole_state(learner):
    return flatten(learner.state_dict() | {"actor": learner.actor_optimizer.weights.numpy()})


@pytest.fixture(params=range(12))
def twins(request, make_learner):
    """Two equal learners of a random shape, with weights far from their first values, and a batch size."""
    seed = request.param
    rng = np.random.default_rng(seed)
    dims = int(rng.integers(1, 8))
    features = dims + int(rng.integers(0, 20))
    settings = Settings(
        critic_hidden=tuple(rng.integers(3, 40, rng.integers(1, 4)).tolist()),
        bins=int(rng.integers(2, 70)),
        max_value=rng.uniform(2, 6),
        pessimism=[None, 0.4, 0.0][seed % 3],
        target_rate=0.3,
        statistics_rate=0.4,
        actor_period=int(rng.integers(1, 4)),
        initial_temperature=0.2,
    )
    options = {
        "hidden": rng.integers(5, 40, rng.integers(1, 4)).tolist(),
        "prior_variance": 0.3 if seed % 2 else None,
        "min_std": rng.uniform(0, 0.2),
    }
    learners = [make_learner(features, dims, settings=settings, seed=seed, **options) for _ in range(2)]
    for learner in learners:
        generator = torch.Generator().manual_seed(seed)
        for weights in (learner.actor_optimizer.weights, learner.critic_optimizer.weights, learner.target_weights):
            weights += 0.15 * torch.randn(len(weights), generator=generator)
    return *learners, int(rng.choice([7, 16, 24, 37, 64]))


def assert_gradient(actual, loss, optimizer):
    expected = optimizer.gradient(loss).numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=2e-5 * np.abs(expected).max())


def test_gradients_are_autograds(twins, draw_batch):
    reference, learner, size = twins
    compiled = CompiledUpdate(learner, size)
    rng = np.random.default_rng(0)
    # Earlier updates make the running statistics differ from the batch's, and bring the actor's turn.
    for _ in range(2 * learner.settings.actor_period - 1):
        compiled.update(*draw_batch(rng, size, learner.features, learner.dims), learning_rate=1e-2)
    reference.load_state_dict(learner.state_dict())
    reference.actor_optimizer.weights.copy_(learner.actor_optimizer.weights)
    batch, noise = draw_batch(rng, size, learner.features, learner.dims)

    compiled.update(batch, noise, learning_rate=0.0)

    batch = Batch(*map(torch.from_numpy, batch))
    next_noise, own_noise = torch.from_numpy(noise)
    critic_loss = reference.critic_loss(batch, next_noise).sum()
    assert_gradient(compiled.critic_optimizer.gradient, critic_loss, reference.critic_optimizer)
    values, log_probs = reference.actor_terms(batch.features, own_noise)
    actor_loss = (reference.log_temperature.exp() * log_probs - values).sum()
    assert_gradient(compiled.actor_optimizer.gradient, actor_loss, reference.actor_optimizer)


def test_several_updates_in_one_call_are_the_references(twins, draw_batch):
    reference, learner, size = twins
    batch, noise = draw_batch(np.random.default_rng(1), 6 * size, learner.features, learner.dims)

    CompiledUpdate(learner, size).update(batch, noise, learning_rate=1e-3)

    for rows in np.arange(6 * size).reshape(6, size):
        update_in_torch(reference, [array[rows] for array in batch], noise[:, rows], learning_rate=1e-3)
    np.testing.assert_allclose(whole_state(learner), whole_state(reference), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("envs", [1, 19])
def test_actions_are_the_references(twins, envs):
    learner = twins[0]
    actor = ActingKernel(learner.actor, learner.std, envs, prior_variance=learner.prior_variance)
    learner.actor_optimizer.weights.mul_(1.1)
    features = torch.randn(envs, learner.features, generator=torch.Generator().manual_seed(0))
    mixing = np.random.default_rng(0).normal(0, 0.3, (learner.std.weight.shape[1], learner.dims)).astype(np.float32)
    with torch.no_grad():
        noise = learner.actor(features)[0] @ torch.from_numpy(mixing)
        noisy = learner.sample(features, noise)[0]
        plain = learner.sample(features, 0 * noise)[0]
    np.testing.assert_allclose(actor.act(features.numpy(), lambda hidden: hidden @ mixing), noisy, atol=2e-5)
    np.testing.assert_allclose(actor.act(features.numpy()), plain, atol=2e-5)


@pytest.mark.parametrize("compiled", [False, True])
def test_resuming_is_exact(make_learner, draw_batch, compiled):
    def updater(learner):
        if compiled:
            return CompiledUpdate(learner, 16).update
        return partial(update_in_torch, learner)

    batches = [draw_batch(np.random.default_rng(seed), 16, 5, 2) for seed in range(7)]
    first = make_learner(5, 2, seed=0)
    second = make_learner(5, 2, seed=1)
    update_first = updater(first)
    update_second = updater(second)
    for batch, noise in batches[:3]:
        update_first(batch, noise, 1e-2)
    state = first.state_dict()
    policy = copy.deepcopy([first.actor.state_dict(), first.std.state_dict()])
    for batch, noise in batches[3:]:
        update_first(batch, noise, 1e-2)

    second.load_state_dict(state)
    second.actor.load_state_dict(policy[0])
    second.std.load_state_dict(policy[1])
    for batch, noise in batches[3:]:
        update_second(batch, noise, 1e-2)

    np.testing.assert_array_equal(whole_state(second), whole_state(first))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_reward_that_is_not_a_number_shows_in_the_loss(make_learner, draw_batch, compiled):
    learner = make_learner(5, 2)
    batch, noise = draw_batch(np.random.default_rng(0), 16, 5, 2)
    batch.rewards[3] = np.nan
    if compiled:
        CompiledUpdate(learner, 16).update(batch, noise, 1e-3)
    else:
        update_in_torch(learner, batch, noise, 1e-3)
    assert np.isnan(learner.metrics()["train/critic_loss"])


def test_products_of_any_shape_are_numpys_and_stay_inside_their_result():
    rng = np.random.default_rng(0)
    for rows, inner, columns in rng.integers(1, 42, (300, 3)):
        left = rng.standard_normal((rows, inner), np.float32)
        right = rng.standard_normal((inner, columns), np.float32)
        cases = [
            (products.multiply, left, right),
            (products.multiply, np.asfortranarray(left), right),
            (products.multiply_transposed, left, right.T.copy()),
        ]
        for multiply, first, second in cases:
            padded = np.full((rows + 2, columns), np.nan, np.float32)
            multiply(first, second, padded[1:-1])
            np.testing.assert_allclose(padded[1:-1], left.astype(float) @ right, atol=2e-5)
            assert np.isnan(padded[[0, -1]]).all()


def test_a_batch_of_the_wrong_shape_is_refused(make_learner, draw_batch):
    update = CompiledUpdate(make_learner(5, 2), 16).update
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="20 rows are not a whole number of batches of 16"):
        update(*draw_batch(rng, 20, 5, 2), 1e-3)
    with pytest.raises(ValueError, match="shapes"):
        update(*draw_batch(rng, 16, 5, 1), 1e-3)


@pytest.mark.parametrize("compiled", [False, True])
def test_pessimism_starts_with_the_first_termination_and_is_saved(make_learner, draw_batch, compiled):
    learner = make_learner(5, 2)
    update = CompiledUpdate(learner, 16).update if compiled else partial(update_in_torch, learner)
    batch, noise = draw_batch(np.random.default_rng(0), 16, 5, 2)
    history = []
    for last_discount in (0.9, 0.0, 0.9):
        update(batch._replace(discounts=np.float32([0.9] * 15 + [last_discount])), noise, 1e-3)
        resumed = make_learner(5, 2)
        resumed.load_state_dict(learner.state_dict())
        history.append(resumed.pessimism.item())
    assert history == [0, 1, 1]


def test_after_the_warm_up_nothing_is_left_to_compile(make_learner, draw_batch):
    warm_up(has_prior=False)
    before = [len(kernel.signatures) for kernel in KERNELS]
    learner = make_learner(17, 6, hidden=ACTOR_HIDDEN, settings=Settings(), prior_variance=0.3)
    CompiledUpdate(learner, BATCH_SIZE).update(*draw_batch(np.random.default_rng(0), 2 * BATCH_SIZE, 17, 6), 1e-3)
    ActingKernel(learner.actor, learner.std, envs=3).act(np.zeros((3, 17), np.float32))
    assert all(before)
    assert [len(kernel.signatures) for kernel in KERNELS] == before


def test_the_cache_key_of_a_tiled_product_covers_the_code_that_emits_its_instructions(monkeypatch):
    before = fingerprint(products.multiply_by_tiles.py_func)
    monkeypatch.setattr(tiles._Matrix, "load", lambda self, row, column, kind: None)
    assert fingerprint(products.multiply_by_tiles.py_func) != before
