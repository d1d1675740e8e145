"""A policy's passes over a rollout on the compiled path, shared among threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from gambol.algorithms.actor_critic import kernels
from gambol.algorithms.actor_critic.kernels import Loss
from gambol.algorithms.actor_critic.samples import GRAD_NORM, LOG_COLUMNS, Samples
from gambol.learn.compiled.model import describe_model
from gambol.learn.compiled.trunk import CompiledTrunk, TrunkInputs, view_inputs
from gambol.nets.adam import FlatAdam
from gambol.nets.compiled import adam
from gambol.policy.network import Policy
from gambol.policy.trunk import PolicyInputs

# In a forward pass. With less to do, a thread costs more to wake than it saves.
_LEAST_MULTIPLICATIONS_OF_A_THREAD = 2**21
_NO_COLUMNS = np.empty((0, 0), np.float32)


def as_arrays(samples: Samples) -> Samples:
    """The samples as `CompiledPasses` takes them."""
    inputs, *others = samples
    arrays = view_inputs(inputs) if isinstance(inputs, PolicyInputs) else inputs.contiguous().numpy()
    return Samples(arrays, *(column.contiguous().numpy() for column in others))


class _Share:
    """What one thread works with."""

    def __init__(self, policy: Policy, weights: np.ndarray, gradient: np.ndarray) -> None:
        self.gradient = gradient
        self.trunk = None if policy.trunk is None else CompiledTrunk(policy.trunk, weights)


class CompiledPasses:
    """Runs the kernels on numpy views of one policy's weights.

    A large batch is cut into one share for each of torch's threads. The cuts depend only on the batch and on the number
    of threads, and the shares' gradients are added in order, so a run repeats exactly.

    Attributes:
        adam: Holds the last gradient, and applies it.
        kernels: The entry points that this policy needs.
    """

    def __init__(self, policy: Policy, optimizer: FlatAdam) -> None:
        self.adam = adam.CompiledAdam(optimizer)
        self._policy = policy
        self._weights = self.adam.weights
        self._model = describe_model(policy)
        self._shares = [_Share(policy, self._weights, self.adam.gradient)]
        self._pool = ThreadPoolExecutor(thread_name_prefix="gambol-kernels")  # It starts no thread until it has work.
        self.kernels = [
            kernels.add_gradient,
            kernels.advantage_moments,
            kernels.evaluate,
            adam.adam_step,
            adam.row_norm,
        ]
        multiplications = len(self._weights)
        if (trunk := self._shares[0].trunk) is not None:
            self.kernels += trunk.kernels
            multiplications += trunk.multiplications
        self._least_rows_of_a_thread = 1 + _LEAST_MULTIPLICATIONS_OF_A_THREAD // multiplications

    def evaluate(self, inputs: Tensor | PolicyInputs, actions: Tensor, masks: Tensor) -> tuple[np.ndarray, Tensor]:
        """Return each row's values, and the log-probabilities of the actions, which belong to the first rows.

        With a memory, each row is one step from its stored state.
        """
        arrays = view_inputs(inputs) if isinstance(inputs, PolicyInputs) else inputs.contiguous().numpy()
        action_rows = actions.contiguous().numpy()
        mask_rows = masks.contiguous().numpy()
        values = np.empty((len(inputs), self._policy.signals), np.float32)
        log_probs = np.empty(len(actions), np.float32)

        def evaluate_share(index: int, first: int, end: int) -> None:
            trunk = self._shares[index].trunk
            size = end - first if trunk is None else trunk.rows_at_a_time
            for start in range(first, end, size):
                part = slice(start, min(start + size, end))
                if isinstance(arrays, TrunkInputs):
                    assert trunk is not None
                    rows = np.arange(part.start, part.stop)
                    features, _ = trunk.step(arrays.vectors, arrays.images, arrays.memories, rows)
                else:
                    features = arrays[part]
                kernels.evaluate(
                    self._weights,
                    self._model,
                    features,
                    action_rows[part],
                    mask_rows[part],
                    values[part],
                    log_probs[part],
                )

        self._run_shares(evaluate_share, _even_bounds(len(inputs), parts=self._count_shares(len(inputs))))
        return values, torch.from_numpy(log_probs)

    def gradient(
        self, samples: Samples, rows: np.ndarray, loss: Loss, advantage_moments: tuple[float, float] = (0.0, 1.0)
    ) -> np.ndarray:
        """Leave the gradient for these rows of `as_arrays(...)` in `adam`, and return a row of the update's log.

        The advantages are standardised by the given mean and standard deviation. With a memory, the steps of each
        sequence must follow each other in `rows`.
        """
        count = self._count_shares(len(rows))
        if count == 1:
            log = np.zeros(LOG_COLUMNS)
            self._share_gradient(self._shares[0], samples, rows, loss, advantage_moments, log)
        else:
            bounds = self._bounds(samples, rows, parts=count)
            logs = np.zeros((len(bounds) - 1, LOG_COLUMNS))

            def learn_share(index: int, first: int, end: int) -> None:
                self._share_gradient(
                    self._shares[index], samples, rows[first:end], loss, advantage_moments, logs[index]
                )

            self._run_shares(learn_share, bounds)
            for share in self._shares[1 : len(logs)]:
                self.adam.gradient += share.gradient
            log = logs.sum(axis=0)
        log[GRAD_NORM] = self.adam.gradient_norm()
        return log

    def warm_up(self) -> None:
        """Run each kernel on zeros, and change no weight."""
        policy = self._policy
        vectors = torch.zeros(1, policy.encoder.features + policy.prior_dims)
        inputs: Tensor | PolicyInputs = vectors
        if policy.trunk is not None:
            images = {field.name: torch.from_numpy(field.example(1)) for field in policy.cameras}
            inputs = PolicyInputs(
                vectors, images, torch.zeros(1, policy.memory_width), torch.zeros(1, dtype=torch.int64)
            )
        actions = torch.zeros(1, policy.actions.width)
        masks = torch.zeros(1, 0, dtype=torch.bool)
        _, zero = self.evaluate(inputs, actions, masks)
        values = torch.zeros(1, policy.signals)
        samples = as_arrays(Samples(inputs, actions, zero, zero, values, values, masks))
        rows = np.arange(1)
        loss = Loss(vf_coef=0.0, ent_coef=0.0, sample_weight=0.0, error_weight=0.0)
        self.gradient(samples, rows, loss, kernels.advantage_moments(samples.advantages, rows))
        adam.warm_up_adam()

    def _share_gradient(
        self,
        share: _Share,
        samples: Samples,
        rows: np.ndarray,
        loss: Loss,
        advantage_moments: tuple[float, float],
        log: np.ndarray,
    ) -> None:
        mean, std = advantage_moments
        gradient = share.gradient
        gradient.fill(0)
        trunk = share.trunk
        if trunk is None:
            kernels.add_gradient(
                self._weights, self._model, samples, rows, rows, loss, mean, std, _NO_COLUMNS, gradient, log
            )
            return
        parts = max(1, round(len(rows) / trunk.rows_at_a_time))
        for first, end in pairwise(self._bounds(samples, rows, parts=parts)):
            features, packed = trunk.forward(samples.inputs, rows[first:end])
            batch = Samples(features, *samples[1:])
            in_order = np.arange(len(features))
            d_features = np.zeros((len(features), trunk.learnt_features), np.float32)
            kernels.add_gradient(
                self._weights, self._model, batch, packed, in_order, loss, mean, std, d_features, gradient, log
            )
            trunk.backward(d_features, gradient)

    def _bounds(self, samples: Samples, rows: np.ndarray, *, parts: int) -> list[int]:
        """Where to cut `rows` into at most this many parts of about one size, without cutting a memory's sequence."""
        bounds = _even_bounds(len(rows), parts=parts)
        if parts == 1 or not self._policy.memory_width:
            return bounds
        places = samples.inputs.places[rows]
        starts = np.flatnonzero(np.diff(places, prepend=places[0], append=places[-1]) != 1)
        return np.unique(starts[starts.searchsorted(bounds)]).tolist()

    def _count_shares(self, rows: int) -> int:
        return max(1, min(torch.get_num_threads(), rows // self._least_rows_of_a_thread))

    def _run_shares(self, work: Callable[[int, int, int], None], bounds: list[int]) -> None:
        """Call `work(index, first, end)` for each part, the first in this thread and the others beside it."""
        parts = [(index, first, end) for index, (first, end) in enumerate(pairwise(bounds))]
        while len(self._shares) < len(parts):
            self._shares.append(_Share(self._policy, self._weights, np.zeros_like(self._weights)))
        others = [self._pool.submit(work, *part) for part in parts[1:]]
        try:
            work(*parts[0])
        finally:
            for other in others:
                other.result()


def _even_bounds(count: int, *, parts: int) -> list[int]:
    return [count * part // parts for part in range(parts + 1)]
