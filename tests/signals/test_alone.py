"""The signals on plain tensors, as someone else's loop uses them."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from gambol.errors import InputError
from gambol.signals import E3B, RND, Curiosity, Transitions

SEEN, ACTED = Box(-np.inf, np.inf, (3,)), Box(-1, 1, (2,))
each_signal = pytest.mark.parametrize("kind", [Curiosity, RND, E3B])


def batch(seed, steps=6, envs=4, **changes):
    generator = torch.Generator().manual_seed(seed)
    now, acted, then = (torch.rand(steps, envs, width, generator=generator) * 2 - 1 for width in (3, 2, 3))
    return Transitions(now, acted, then, torch.rand(steps, envs, generator=generator) < 0.2)._replace(**changes)


def weights(signal):
    return torch.cat([tensor.flatten().float() for tensor in signal.state_dict()["network"].values()])


@each_signal
@given(strength=st.sampled_from([0.02, 1, 1e6]), normalize=st.booleans(), seed=st.integers(0, 99))
def test_the_reward_is_zero_before_the_first_update_and_then_within_zero_and_one(kind, strength, normalize, seed):
    signal = kind(SEEN, ACTED, strength=strength, normalize=normalize, seed=seed, encoding_size=8)
    scaled, raw = signal.score(batch(seed))
    assert not scaled.any()
    assert (raw > 0).all()
    signal.update(batch(seed))
    scaled, raw = signal.score(batch(seed + 1))
    assert ((scaled > 0) & (scaled <= 1)).all()
    torch.testing.assert_close(scaled, (strength * raw * (0.02 / raw.mean() if normalize else 1)).clamp(max=1))


@pytest.mark.parametrize("kind", [Curiosity, RND])
def test_the_reward_falls_on_what_is_seen_often_and_stays_high_on_the_new(kind):
    signal, familiar = kind(SEEN, ACTED, learning_rate=1e-3), batch(0, steps=3)
    new = Transitions(*(3 * values for values in batch(1)[:3]))
    signal.update(familiar)
    first = signal.reward(familiar).mean()
    for _ in range(400):
        signal.update(familiar)
    assert signal.reward(familiar).mean() < first / 20
    assert signal.reward(batch(1)).mean() > 20 * signal.reward(familiar).mean()
    assert signal.reward(new).mean() > first


def test_curiosity_is_the_published_network_and_loss():
    """Written out again from the weights alone."""
    seen = Dict(camera=Box(0, 255, (20, 24, 3), np.uint8), joints=Box(-1, 1, (4,)))
    acted = Dict(force=Box(-2, 2, (2,)), gears=MultiDiscrete([3, 2], start=[1, 0]))
    signal = Curiosity(seen, acted, normalize=False, normalize_obs=False, learning_rate=0)
    generator = torch.Generator().manual_seed(0)
    now, then = (
        {
            "camera": torch.randint(256, (5, 20, 24, 3), generator=generator).byte(),
            "joints": torch.rand(5, 4, generator=generator),
        }
        for _ in range(2)
    )
    force, gears = torch.rand(5, 2, generator=generator), torch.tensor([[1, 0], [2, 1], [3, 1], [1, 1], [3, 0]])
    steps, w = Transitions(now, {"force": force, "gears": gears}, then), signal.state_dict()["network"]

    def dense(name, inputs):
        return inputs @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def head(name, *inputs):
        assert len(w[f"{name}.layers.0.bias"]) == 256
        return dense(f"{name}.layers.1", functional.silu(dense(f"{name}.layers.0", torch.cat(inputs, dim=1))))

    def encode(observation):
        image, vector = observation["camera"].permute(0, 3, 1, 2) / 255, observation["joints"]
        for index, (shape, stride) in enumerate([((16, 8, 8, 3), 4), ((32, 4, 4, 16), 2)]):
            weight, bias = (w[f"encoder.cameras.0.convolutions.{index}.{part}"] for part in ("weight", "bias"))
            assert weight.shape == shape
            image = functional.elu(functional.conv2d(image, weight.permute(0, 3, 1, 2), bias, stride, (0, index)))
            vector = functional.silu(dense(f"encoder.vectors.layers.{index}", vector))
        image = functional.elu(dense("encoder.cameras.0.dense", image.permute(0, 2, 3, 1).flatten(1)))
        assert image.shape == vector.shape == (5, 64)
        return torch.cat([image, vector], dim=1)

    one_hots = functional.one_hot(gears[:, 0] - 1, 3), functional.one_hot(gears[:, 1], 2)
    change = head("forward_model", encode(now), force / 2, *one_hots)  # with a camera, it predicts the change
    errors = 0.5 * (encode(now) + change - encode(then)).square().sum(dim=1)
    guess = head("inverse", encode(now), encode(then))
    inverse = (guess[:, :2] - force / 2).square().sum(dim=1).mean()
    inverse += functional.cross_entropy(guess[:, 2:5], gears[:, 0] - 1)
    inverse += functional.cross_entropy(guess[:, 5:], gears[:, 1])
    torch.testing.assert_close(signal.reward(steps), errors)
    assert signal.update(steps) == pytest.approx(
        {"Losses/Curiosity Forward Loss": errors.mean().item(), "Losses/Curiosity Inverse Loss": inverse.item()}, 1e-5
    )
    total = signal._loss(signal._read(steps)[0])[0]
    torch.testing.assert_close(total, 10 * (0.2 * errors.mean() + 0.8 * inverse))
    forward = signal._loss(signal._read(steps)[0])[1]["Losses/Curiosity Forward Loss"]
    assert set(torch.autograd.grad(forward, list(signal._encoder.parameters()), allow_unused=True)) == {None}


@given(seed=st.integers(0, 999), split=st.integers(1, 11), mahalanobis=st.booleans())
def test_e3b_equals_the_direct_solve_however_the_episodes_are_cut_into_batches(seed, split, mahalanobis):
    signal = E3B(SEEN, ACTED, encoding_size=5, ridge=0.3, mahalanobis=mahalanobis, lifelong=False)
    steps = batch(seed, steps=12, envs=2)
    bonuses = torch.cat([signal.reward(Transitions(*(x[rows] for x in steps[:4]))) for rows in np.s_[:split, split:]])
    for env in range(2):
        with torch.no_grad():
            now, then = (signal._encoder({"observation": seen[:, env]}).double() for seen in steps[0:3:2])
        now, then, past = functional.normalize(now).numpy(), functional.normalize(then).numpy(), []
        for t in range(12):
            past = past or [now[t]]
            ellipse = 0.3 * np.eye(5) + sum(np.outer(encoding, encoding) for encoding in past)
            expected = then[t] @ np.linalg.solve(ellipse, then[t])
            if mahalanobis:
                expected = np.linalg.norm(np.linalg.solve(np.linalg.cholesky(ellipse / len(past)), then[t]))
            assert bonuses[t, env] == pytest.approx(expected, rel=1e-3)
            past = [] if steps.ends[t, env] else [*past, then[t]]


@each_signal
def test_changing_padded_steps_changes_no_loss_reward_or_weight(kind):
    valid = torch.arange(6)[:, None] < torch.tensor([6, 3, 0, 5])
    clean = batch(0, valid=valid)
    spoilt = Transitions(*(x.where(valid[..., None], torch.nan) for x in clean[:3]), clean.ends | ~valid, valid)
    results = []
    for steps in (clean, spoilt):
        signal = kind(SEEN, ACTED)
        results.append([signal.update(steps), signal.score(steps), weights(signal)])
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert torch.equal(results[0][1].scaled > 0, valid)


@each_signal
@pytest.mark.parametrize("updates", [0, 2])
def test_a_restored_signal_goes_on_bit_for_bit(kind, updates):
    first, second = kind(SEEN, ACTED, batch_size=5), kind(SEEN, ACTED, batch_size=5, seed=1)
    for seed in range(updates):
        first.score(batch(seed))
        first.update(batch(seed))
    second.load_state_dict(first.state_dict())
    results = [[signal.score(batch(7)), signal.update(batch(7)), weights(signal)] for signal in (first, second)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


@each_signal
def test_the_global_generator_is_left_alone(kind):
    before = torch.get_rng_state()
    kind(SEEN, ACTED).update(batch(0))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Curiosity(SEEN, ACTED, strenght=1), "strength"),
        (lambda: Curiosity(SEEN, ACTED, gamma=2), "gamma"),
        (lambda: Curiosity(Box(0, 1, (4,)), ACTED).score(batch(0)), r"has shape \(6, 4, 3\)"),
        (lambda: Curiosity(SEEN, Discrete(3)).score(batch(0)), "action"),
        (lambda: RND(SEEN, ACTED).score(batch(0, valid=torch.ones(3))), "valid has shape"),
        (lambda: E3B(SEEN, ACTED).score(batch(0, ends=None)), "follows episodes"),
    ],
)
def test_bad_use_is_named(use, message):
    with pytest.raises(InputError, match=message):
        use()
