"""Compiling or loading every kernel before a run starts its clock."""

import numpy as np
import torch

from gambol.algorithms.sac.compiled import actions, layers, optimizer, products, returns
from gambol.algorithms.sac.compiled.acting import ActingKernel
from gambol.algorithms.sac.compiled.update import CompiledUpdate
from gambol.algorithms.sac.learner import Batch, Learner
from gambol.algorithms.sac.networks import ActorNetwork
from gambol.algorithms.sac.settings import Settings
from gambol.explore import StdHead
from gambol.nets.compiled.adam import adam_step
from gambol.nets.jit import compiling

KERNELS = (
    actions.squashed_sample,
    actions.squashed_sample_backward,
    layers.add_bias,
    layers.batch_renorm,
    layers.batch_renorm_backward,
    layers.bias_gradient,
    layers.frozen_norm,
    layers.frozen_norm_backward,
    layers.layer_norm,
    layers.layer_norm_backward,
    adam_step,
    optimizer.move_towards,
    optimizer.normalize_rows,
    returns.cross_entropy,
    returns.negative_value_gradient,
    returns.project_target,
    returns.softmax,
    returns.weigh_critics,
    *((products.multiply_by_tiles, products.multiply_transposed_by_tiles) if products.USES_TILES else ()),
)
# Every width, and the batch, is large enough for the products' tiles.
_SIZE = 16


def warm_up(*, has_prior: bool) -> None:
    """Run every kernel once, on a scratch learner and actor."""
    generator = torch.Generator().manual_seed(0)
    prior_variance = 1.0 if has_prior else None
    actor = ActorNetwork(_SIZE, (_SIZE,), _SIZE)
    actor.initialize(generator)
    std = StdHead("CONT_DIAG", _SIZE, _SIZE, std_map="exp")
    settings = Settings(critic_hidden=(_SIZE,), bins=_SIZE, actor_period=1)
    learner = Learner(actor, std, settings, generator, prior_variance=prior_variance)
    matrix = np.zeros((_SIZE, _SIZE), np.float32)
    vector = np.zeros(_SIZE, np.float32)
    batch = Batch(features=matrix, actions=matrix, rewards=vector, discounts=vector, next_features=matrix)
    with compiling(*KERNELS):
        CompiledUpdate(learner, _SIZE).update(batch, np.stack([matrix, matrix]), learning_rate=0.0)
        ActingKernel(actor, std, envs=1, prior_variance=prior_variance).act(matrix[:1])
