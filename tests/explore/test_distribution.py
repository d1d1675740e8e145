import numpy as np
import pytest
import torch
from scipy import linalg, stats

from gambol.config.options import STD_HEADS
from gambol.errors import InputError
from gambol.explore import Prior, SmoothGaussian, StdHead, matrix_sqrt

PRIOR = Prior("RBF_1", window=4)


def randn(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


def make_std(full):
    diagonal = torch.tensor([[0.3, 0.8, 1.5]], dtype=torch.float64)
    return (torch.diag_embed(diagonal) + randn(1, 3, 3).tril(-1) if full else diagonal).requires_grad_()


def as_matrix(std):
    return (std[0] if std.ndim == 3 else torch.diag(std[0])).detach().numpy()


@pytest.mark.parametrize(("full", "symmetric"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("f_sigma", [1.0, 0.5])
def test_densities_and_samples_against_scipy(full, symmetric, f_sigma):
    mean, std, history, actions = randn(1, 3), make_std(full), randn(1, 4, 3), randn(5, 3, seed=1)
    smooth = SmoothGaussian(mean, std, PRIOR, history, f_sigma=f_sigma, msqrt_induces_full=symmetric)
    sigma = as_matrix(std) @ as_matrix(std).T
    # The product of two Gaussians, by precisions.
    fused = np.linalg.inv(np.linalg.inv(sigma) + np.eye(3) / PRIOR.variance)
    centre = fused @ (np.linalg.solve(sigma, mean[0].numpy()) + PRIOR.predict(history)[0].numpy() / PRIOR.variance)
    pairs = [(smooth, stats.multivariate_normal(centre, f_sigma**2 * fused))]
    for ours, theirs in [*pairs, (smooth.pi, stats.multivariate_normal(mean[0], sigma))]:
        np.testing.assert_allclose(ours.log_prob(actions).detach(), theirs.logpdf(actions), rtol=1e-9)
        np.testing.assert_allclose(ours.entropy().detach(), theirs.entropy(), rtol=1e-9)
        np.testing.assert_allclose(ours.mode().detach()[0], theirs.mean, rtol=1e-9)
    root, eps = linalg.sqrtm(fused) if symmetric else np.linalg.cholesky(fused), randn(1, 3, seed=2)
    for sample in (smooth.sample, smooth.rsample):
        np.testing.assert_allclose(sample(eps).detach()[0], centre + f_sigma * root @ eps[0].numpy(), rtol=1e-8)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("emits", [False, True])
def test_gradients_of_reparameterised_samples(full, emits):
    mean, std, history = randn(1, 3).requires_grad_(), make_std(full), randn(1, 4, 3).requires_grad_()
    action = SmoothGaussian(mean, std, PRIOR, history, temporal_gradient_emission=emits).rsample(randn(1, 3, seed=2))
    d_mean, d_std, d_history = torch.autograd.grad(action.sum(), (mean, std, history), materialize_grads=True)
    root = as_matrix(std)
    gain = root @ root.T @ np.linalg.inv(root @ root.T + PRIOR.variance * np.eye(3))
    eta = np.linalg.solve(root, (action - mean).detach()[0].numpy())
    np.testing.assert_allclose(d_mean[0], 1 + emits * (np.eye(3) - gain).sum(axis=0), rtol=1e-9)
    np.testing.assert_allclose(d_std[0], np.tile(eta, (3, 1)) if full else eta, rtol=1e-9)
    np.testing.assert_allclose(d_history[0], emits * np.outer(PRIOR.weights, gain.sum(axis=0)), atol=1e-12)


def test_without_a_prior_rho_is_pi():
    smooth = SmoothGaussian(randn(2, 3), 0.7)
    torch.testing.assert_close(smooth.rho, smooth.pi)
    with pytest.raises(InputError, match="needs a prior"):
        SmoothGaussian(randn(2, 3), 0.7, temporal_gradient_emission=True)


def test_matrix_sqrt_against_scipy_and_finite_differences():
    factor = randn(4, 4)
    covariance = factor @ factor.T + 0.1 * torch.eye(4)
    np.testing.assert_allclose(matrix_sqrt(covariance), linalg.sqrtm(covariance.numpy()), atol=1e-10)
    for matrix in (covariance, torch.eye(4, dtype=torch.float64)):  # the second has only repeated eigenvalues
        assert torch.autograd.gradcheck(matrix_sqrt, matrix.requires_grad_())


@pytest.mark.parametrize("kind", STD_HEADS)
@pytest.mark.parametrize("std_map", ["softplus", "exp", "abs", "relu"])
@pytest.mark.parametrize("init_std", [0.02, 1.0, 80.0])
def test_every_head_starts_at_init_std(kind, std_map, init_std):
    std = StdHead(kind, 5, 3, init_std=init_std, min_std=0.01, std_map=std_map)(randn(7, 5).float())
    expected = init_std * (torch.eye(3).expand(7, 3, 3) if kind.endswith("FULL") else torch.ones(7, 3))
    torch.testing.assert_close(std, expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("kind", "count"),
    {"SCALAR": 1, "DIAG": 3, "FULL": 6, "CONT_SCALAR": 6, "CONT_DIAG": 18, "CONT_FULL": 36, "CONT_HYBRID": 9}.items(),
)
def test_what_each_head_learns(kind, count):
    head = StdHead(kind.lower(), 5, 3, min_std=0.05)
    torch.nn.utils.vector_to_parameters(randn(count).float(), head.parameters())
    assert sum(parameter.numel() for parameter in head.parameters()) == count
    std = head(randn(50, 5).float())
    diagonal = std.diagonal(dim1=1, dim2=2) if kind.endswith("FULL") else std
    assert diagonal.min() >= 0.05
    assert (std != std[0]).any() == kind.startswith("CONT")
    assert (diagonal == diagonal[:, :1]).all() == kind.endswith("SCALAR")


def test_the_symmetric_root_has_the_cholesky_factors_covariance():
    heads = [StdHead("FULL", 5, 3, msqrt_induces_full=symmetric) for symmetric in (False, True)]
    for head in heads:
        head.free.data = torch.tensor([1.0, 0.5, 2.0, 0.3, -0.7, 0.2])
    cholesky, root = (head(torch.zeros(5)).detach().numpy() for head in heads)
    assert not np.triu(cholesky, 1).any()
    np.testing.assert_allclose(root, linalg.sqrtm(cholesky @ cholesky.T), atol=1e-6)
    with pytest.raises(InputError, match="FULL"):
        StdHead("DIAG", 5, 3, msqrt_induces_full=True)
