import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gambol.errors import InputError
from gambol.explore import Prior, make_noise
from gambol.explore.kernels import covariance

HISTORY = torch.tensor([-1.0, -0.4, 0.3]).reshape(1, 3, 1)
PRIOR_KERNELS = {
    "SE_1.2_0.8": lambda s, t: 1.2**2 * math.exp(-0.8 * (s - t) ** 2 / 2),
    "rbf_2": lambda s, t: 1.414**2 * math.exp(-((s - t) ** 2)),
    "BROWN": lambda s, t: 0.02 * (min(s, t) + 1e-8),
}


def direct_solve(kernel, window, cond_noise, history, mean, policy_covariance):
    """Observe the history and μ as window + 1 points of all dimensions at once, and return the present's posterior."""
    dims, times = len(mean), range(window + 1)
    gram = np.kron([[kernel(s, t) for t in times] for s in times], np.eye(dims))
    noise = cond_noise**2 * np.eye(len(gram))
    noise[-dims:, -dims:] = policy_covariance
    padded = np.concatenate([np.zeros((window, dims)), history])[-window:]
    gain = np.linalg.solve(gram + noise, gram[:, -dims:]).T
    return gain @ np.concatenate([padded.ravel(), mean]), gram[-dims:, -dims:] - gain @ gram[:, -dims:]


@pytest.mark.parametrize(
    ("window", "sigma", "mean", "variance"),
    [(3, 0.9, 0.119017, 0.455046), (3, 0.1, 0.002591, 0.009905), (64, 0.9, 0.056770, 0.449219)],
)
def test_known_values(window, sigma, mean, variance):
    got_mean, std = Prior("SE_1.414_1", window).condition(HISTORY, torch.zeros(1, 1), torch.full((1, 1), sigma))
    assert (got_mean.item(), std.item() ** 2) == pytest.approx((mean, variance), abs=1e-6)


@given(
    st.sampled_from(list(PRIOR_KERNELS)),
    st.integers(1, 20),
    st.integers(0, 25),
    st.sampled_from([0.0, 0.3]),
    st.booleans(),
    st.integers(0, 999),
)
def test_against_the_direct_solve(spec, window, steps, cond_noise, full, seed):
    rng = np.random.default_rng(seed)
    history, mean = rng.uniform(-1, 1, (steps, 3)), rng.normal(size=3)
    root = np.diag(rng.uniform(0.05, 2, 3)) + full * np.tril(rng.normal(size=(3, 3)), -1)
    expected_mean, expected = direct_solve(PRIOR_KERNELS[spec], window, cond_noise, history, mean, root @ root.T)
    for kernel in (spec, PRIOR_KERNELS[spec]):
        tensors = (torch.tensor(array)[None] for array in (history, mean, root if full else np.diag(root)))
        got_mean, std = (tensor[0].numpy() for tensor in Prior(kernel, window, cond_noise).condition(*tensors))
        np.testing.assert_allclose(got_mean, expected_mean, atol=1e-7)
        np.testing.assert_allclose(std if full else np.diag(std), np.linalg.cholesky(expected), atol=1e-7)


def test_the_pink_kernel_is_the_covariance_of_pink_noise():
    noise = make_noise("pink", (3000, 1), 0)
    measured = np.cov(np.stack([noise.sample_array()[:, 0] for _ in range(9)]))
    np.testing.assert_allclose(covariance("PINK", 9), measured, atol=0.08)
    assert np.linalg.eigvalsh(covariance("PINK", 1025)).min() > 0


def test_the_prior_fades_as_sigma_shrinks_even_with_a_singular_covariance():
    mean, history = torch.tensor([[0.5, -0.5]]), HISTORY.expand(1, 3, 2)
    for std in (torch.full((1, 2), 1e-4), torch.tensor([[[1e-4, 0], [1e-4, 1e-12]]])):
        torch.testing.assert_close(Prior("RBF_1").condition(history, mean, std), (mean, std), atol=1e-7, rtol=1e-5)


def test_a_singular_kernel_is_refused_and_cond_noise_cures_it():
    for spec in ("SE_1.414_0.1", "RBF_0.5", lambda s, t: 1.0):
        with pytest.raises(InputError, match="cond_noise"):
            Prior(spec)
    prior = Prior("SE_1.414_0.1", cond_noise=0.3)
    assert (prior.predict(HISTORY).item(), prior.variance) == pytest.approx((0.4601, 0.1999), abs=1e-4)
    assert Prior("BROWN").weights.abs().sum().item() == pytest.approx(1.0)
    assert Prior("RBF_1").weights.abs().sum().item() == pytest.approx(2.7, abs=0.05)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Prior("BRWN"), "Did you mean 'BROWN'"),
        (lambda: Prior("RBF", window=0), "window"),
        (lambda: Prior("RBF", cond_noise=-1), "cond_noise"),
        (lambda: Prior(lambda s, t: s), "symmetric"),
        (lambda: Prior().condition(HISTORY, torch.zeros(2, 1), 1.0), "does not fit"),
        (lambda: Prior().condition(HISTORY, torch.zeros(1, 1), torch.ones(3)), "does not fit"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(InputError, match=message):
        make()
