import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.nn import functional

from gambol.algorithms.sac.distributions import pessimistic_mixture, project, squashed_sample, target_entropy
from gambol.algorithms.sac.learner import Batch
from gambol.algorithms.sac.networks import RenormalizedLayer
from gambol.config.options import STD_HEADS
from gambol.explore import gaussian
from gambol.nets.mlp import Dense


def as_tensors(batch, noise):
    return Batch(*map(torch.from_numpy, batch)), torch.from_numpy(noise)


@pytest.mark.parametrize("bins", [2, 11, 64])
def test_projection_is_equation_7_of_the_c51_paper(bins):
    rng = np.random.default_rng(bins)
    support = np.linspace(-3, 3, bins)
    probabilities = rng.dirichlet(np.ones(bins), 20)
    returns = rng.normal(0, 2.5, (20, bins))
    returns[0] = support
    distances = np.abs(returns.clip(-3, 3)[:, None, :] - support[:, None]) / (support[1] - support[0])
    expected = ((1 - distances).clip(0, 1) * probabilities[:, None, :]).sum(-1)

    projected = project(torch.tensor(probabilities), torch.tensor(returns), max_value=3).numpy()

    np.testing.assert_allclose(projected, expected, atol=1e-12)
    np.testing.assert_allclose(projected @ support, (probabilities * returns.clip(-3, 3)).sum(-1), atol=1e-12)


@pytest.mark.parametrize(("pessimism", "expected"), [(1, [0.2, 0.1]), (0.5, [0.3, 0.3]), (0, [0.4, 0.5])])
def test_pessimism_moves_the_value_from_the_mean_to_the_lower_critic(pessimism, expected):
    chances = torch.tensor([[0.2, 0.9], [0.6, 0.1]])
    support = torch.tensor([0.0, 1.0])
    mixture = pessimistic_mixture(torch.stack([1 - chances, chances], dim=-1), support, torch.tensor(float(pessimism)))
    assert (mixture @ support).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("full", [False, True])
def test_the_likelihood_is_that_of_torchs_tanh_transform(full):
    generator = torch.Generator().manual_seed(0)
    mean, noise, log_std = torch.randn(3, 9, 4, generator=generator, dtype=torch.float64)
    root = torch.diag_embed((0.3 * log_std).exp())
    if full:
        root += 0.5 * torch.randn(9, 4, 4, generator=generator).tril(-1)
    actions, log_probs = squashed_sample(mean, root if full else root.diagonal(dim1=1, dim2=2), noise)
    normal = distributions.MultivariateNormal(mean, scale_tril=root)
    expected = distributions.TransformedDistribution(normal, distributions.TanhTransform()).log_prob(actions)
    torch.testing.assert_close(log_probs, expected)


def test_the_likelihood_is_finite_where_the_tanh_saturates():
    actions, log_probs = squashed_sample(torch.tensor([[-80.0, 80.0]]), torch.ones(1, 2), torch.zeros(1, 2))
    assert actions.tolist() == [[-1, 1]]
    assert log_probs.item() == pytest.approx(-np.log(2 * np.pi) + 2 * (160 - np.log(4)))


def test_the_target_entropy_is_a_gaussians_after_the_prior():
    zeros = torch.zeros(3)
    std = torch.full((3,), 0.15)
    fused = gaussian.fuse(zeros, std, zeros, 0.01)[1]
    assert target_entropy(3, 0.15, None) == pytest.approx(distributions.Normal(zeros, std).entropy().sum().item())
    assert target_entropy(3, 0.15, 0.01) == pytest.approx(distributions.Normal(zeros, fused).entropy().sum().item())


def test_renormalisation_at_rate_one_is_batch_norm_and_always_agrees_with_evaluation():
    generator = torch.Generator().manual_seed(0)
    layer = RenormalizedLayer(5, 7)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, generator=generator)
    inputs, other_inputs = torch.randn(2, 20, 5, generator=generator)

    outputs = layer(inputs, statistics_rate=1.0)
    expected = functional.batch_norm(inputs @ layer.weight.T, None, None, layer.gain, layer.bias, training=True).relu()
    gradients = [torch.autograd.grad(result.square().mean(), layer.parameters()) for result in (outputs, expected)]

    torch.testing.assert_close(outputs, expected)
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(layer(other_inputs + 1, statistics_rate=0.1), layer(other_inputs + 1))


@pytest.mark.parametrize("std", STD_HEADS)
def test_every_std_head_learns_with_the_prior(make_learner, draw_batch, std):
    learner = make_learner(5, 2, std=std, prior_variance=0.3)
    before = [parameter.detach().clone() for parameter in learner.std.parameters()]
    for seed in range(learner.settings.actor_period):
        learner.update(*as_tensors(*draw_batch(np.random.default_rng(seed), 8, 5, 2)), learning_rate=1e-3)
    assert all(np.isfinite(list(learner.metrics().values())))
    assert not any(map(torch.equal, before, learner.std.parameters()))
    for layer in (*learner.actor.hidden, *learner.critics.hidden):
        torch.testing.assert_close(layer.weight.norm(dim=1), torch.ones(len(layer.weight)))


def test_an_encoder_takes_one_step_down_the_critics_loss(make_learner, draw_batch):
    batch, noise = as_tensors(*draw_batch(np.random.default_rng(0), 16, 5, 2))
    encoder = Dense(5, 5)
    nn.init.eye_(encoder.weight)
    loss = make_learner(5, 2).critic_loss(batch._replace(features=encoder(batch.features)), noise[0]).sum()
    (gradient,) = torch.autograd.grad(loss, encoder.weight)

    learner = make_learner(5, 2, encoder=encoder)
    learner.update(batch._replace(features=encoder(batch.features)), noise, learning_rate=0.01)

    torch.testing.assert_close(encoder.weight, torch.eye(5) - 0.01 * gradient.sign(), atol=1e-4, rtol=0)
    assert learner.state_dict()["encoder_optimizer"]["steps"] == 1


def test_the_update_stays_on_the_actors_device(make_learner, draw_batch):
    learner = make_learner(5, 2, device="meta", prior_variance=0.3)
    batch, noise = as_tensors(*draw_batch(np.random.default_rng(0), 8, 5, 2))
    for _ in range(learner.settings.actor_period):
        learner.update(Batch(*(tensor.to("meta") for tensor in batch)), noise.to("meta"), learning_rate=1e-3)
    assert learner.actor_optimizer.steps == 1
    assert learner.target_weights.is_meta
