"""The time of SAC's update on one thread, and how much of this CPU's float32 matrix-product rate it reaches."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from harness import save
from scipy.linalg import blas
from threadpoolctl import threadpool_limits

from gambol.algorithms.sac.compiled import products
from gambol.algorithms.sac.compiled.acting import ActingKernel
from gambol.algorithms.sac.compiled.update import CompiledUpdate
from gambol.algorithms.sac.learner import Batch, Learner
from gambol.algorithms.sac.networks import ActorNetwork
from gambol.algorithms.sac.settings import ACTOR_HIDDEN, BATCH_SIZE, FIRST_LEARNING_RATE, Settings
from gambol.explore import StdHead
from gambol.nets.compiled.aligned import aligned_zeros

ROUNDS = 15
ROUND_SECONDS = 0.03
LARGE = 768


def seconds_each(functions: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The CPU time of a call in its best round. The functions take turns, so a busy spell slows them all."""
    best = dict.fromkeys(functions, math.inf)
    for _ in range(ROUNDS):
        for name, function in functions.items():
            function()
            start = time.process_time()
            calls = 0
            while time.process_time() - start < ROUND_SECONDS:
                function()
                calls += 1
            best[name] = min(best[name], (time.process_time() - start) / calls)
    return best


def product_cases(rows: int, inner: int, columns: int) -> dict[str, Callable[[], object]]:
    """One matrix product, by each library."""
    left = aligned_zeros(rows, inner)
    right = aligned_zeros(inner, columns)
    out = aligned_zeros(rows, columns)
    left += 1
    right += 1
    return {
        "OpenBLAS (scipy)": partial(blas.sgemm, 1.0, right.T, left.T, c=out.T, overwrite_c=True),
        "torch": partial(torch.mm, torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(out)),
        "gambol": partial(products.multiply, left, right, out),
    }


def update_flops(learner: Learner) -> float:
    """The floating-point operations in an update's matrix products, averaged over the actor's period."""
    critic = learner.critics.members[0]
    critic_sizes = [layer.weight.numel() for layer in (*critic.hidden, critic.head)]
    actor_sizes = [layer.weight.numel() for layer in (*learner.actor.hidden, learner.actor.head, learner.std)]

    def training(sizes: list[int]) -> int:
        """The forward pass, the weights' gradients, and the inputs' gradients above the first layer."""
        return 3 * sum(sizes) - sizes[0]

    targets = sum(actor_sizes) + 2 * sum(critic_sizes)
    action_gradient = sum(critic_sizes[1:]) + learner.dims * len(critic.hidden[0].weight)
    actor = training(actor_sizes) + 2 * (sum(critic_sizes) + action_gradient)
    return 2 * BATCH_SIZE * (targets + 2 * training(critic_sizes) + actor / learner.settings.actor_period)


def make_learner(features: int, dims: int) -> Learner:
    generator = torch.Generator().manual_seed(0)
    actor = ActorNetwork(features, ACTOR_HIDDEN, dims)
    actor.initialize(generator)
    return Learner(actor, StdHead("CONT_DIAG", ACTOR_HIDDEN[-1], dims, std_map="exp"), Settings(), generator)


def learning_cases(features: int, dims: int) -> dict[str, Callable[[], object]]:
    """One period of the actor's updates on each path, and one action."""
    rng = np.random.default_rng(0)
    batch = Batch(
        features=rng.standard_normal((BATCH_SIZE, features), np.float32),
        actions=np.tanh(rng.standard_normal((BATCH_SIZE, dims), np.float32)),
        rewards=0.01 * rng.standard_normal(BATCH_SIZE, np.float32),
        discounts=np.full(BATCH_SIZE, 0.97, np.float32),
        next_features=rng.standard_normal((BATCH_SIZE, features), np.float32),
    )
    noise = rng.standard_normal((2, BATCH_SIZE, dims), np.float32)
    learner = make_learner(features, dims)
    compiled = CompiledUpdate(learner, BATCH_SIZE)
    reference = make_learner(features, dims)
    tensors = Batch(*map(torch.from_numpy, batch))

    def one_period(update: Callable[..., None], *arguments: object) -> None:
        for _ in range(learner.settings.actor_period):
            update(*arguments, FIRST_LEARNING_RATE)

    return {
        "compiled": partial(one_period, compiled.update, batch, noise),
        "reference": partial(one_period, reference.update, tensors, torch.from_numpy(noise)),
        "action": partial(ActingKernel(learner.actor, learner.std, envs=1).act, batch.features[:1]),
    }


def measure(features: int, dims: int) -> dict[str, float]:
    settings = Settings()
    width = settings.critic_hidden[-1]
    cases = learning_cases(features, dims)
    product_flops = {}
    for shape in ((width, width, BATCH_SIZE), (LARGE, LARGE, LARGE)):
        for library, function in product_cases(*shape).items():
            name = f"GFLOP/s of a {'×'.join(map(str, shape))} product, {library}"
            cases[name] = function
            product_flops[name] = 2 * math.prod(shape)
    seconds = seconds_each(cases)
    rates = {name: flops / seconds[name] / 1e9 for name, flops in product_flops.items()}
    flops = update_flops(make_learner(features, dims))
    update_seconds = seconds["compiled"] / settings.actor_period
    update_rate = flops / update_seconds / 1e9
    return rates | {
        "MFLOP in an update": flops / 1e6,
        "ms for a compiled update": 1e3 * update_seconds,
        "ms for an update in torch": 1e3 * seconds["reference"] / settings.actor_period,
        "µs for an action": 1e6 * seconds["action"],
        "GFLOP/s of the compiled update": update_rate,
        "% of the best product rate": 100 * update_rate / max(rates.values()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, default=17, help="the observation's size (default: HalfCheetah's)")
    parser.add_argument("--dims", type=int, default=6, help="the action's size (default: HalfCheetah's)")
    parser.add_argument("--save", action="store_true", help="keep the figures in benchmarks/results")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        figures = {name: round(value, 2) for name, value in measure(arguments.features, arguments.dims).items()}
    for name, value in figures.items():
        print(f"| {name} | {value:g} |")
    if arguments.save:
        save("off_policy_update", {"features": arguments.features, "dims": arguments.dims, "figures": figures})
