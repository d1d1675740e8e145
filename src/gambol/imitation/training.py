"""The training of a chunk policy, as a job for the run loop."""

import math
import time
from pathlib import Path

import numpy as np
import torch

from gambol.config.imitation import TrainingOptions
from gambol.errors import DivergedError, InputError
from gambol.imitation.learner import Learner
from gambol.imitation.steps import Steps
from gambol.imitation.validation import action_errors
from gambol.objects.gliding import Distractors
from gambol.policy.chunks.agent import chunk_policy_state
from gambol.policy.chunks.policy import ChunkPolicy
from gambol.runs.checkpoint import Checkpoint, Header
from gambol.runs.job import Evaluation, Job, Metrics
from gambol.runs.seeds import derive_seed, derive_seeds
from gambol.storage import Tree, digest, expecting_contents

_BATCH_SIZE = 512
_CAMERA_BATCH_SIZE = 128
_PASSES = 50  # over the data, unless a budget is given
_CAMERA_PASSES = 10
_FEWEST_UPDATES = 600
_MOST_UPDATES = 20_000
_WARM_UP_UPDATES = 30
_DECAYING_SHARE = 0.7  # of the budget, over which the learning rate falls to zero
_LEAST_RATE_SHARE = 0.01
_VALIDATIONS = 10
_VALIDATION_STEPS = 512
_EXAMPLE_FRAMES = 256
_SEED_WORDS = 4


class ImitationJob(Job):
    """Each update's random numbers come from the seed and the step, so a run of `--steps` resumes exactly.

    The result is the last weights. An error on held-out steps also counts every way of doing the task that the
    demonstrator did not take that time, so it often rises while the policy still gets better.
    """

    def __init__(
        self,
        policy: ChunkPolicy,
        train: Steps,
        held_out: Steps | None,
        options: TrainingOptions,
        header: Header,
        distractors: Distractors | None = None,
    ) -> None:
        self.policy = policy
        self.train = train
        self.held_out = held_out
        self.options = options
        self.header = header
        self.step = 0
        self.seconds = 0.0  # of learning, without validation and checkpoints
        has_cameras = bool(policy.network.encoders)
        self.batch_size = options.batch_size or (_CAMERA_BATCH_SIZE if has_cameras else _BATCH_SIZE)
        passes = _CAMERA_PASSES if has_cameras else _PASSES
        usual_updates = min(_MOST_UPDATES, max(_FEWEST_UPDATES, passes * len(train) // self.batch_size))
        self.planned_steps = None if options.minutes else options.steps or usual_updates
        self._share_before = 0.0
        generator = torch.Generator().manual_seed(derive_seed(options.seed, "decoders"))
        examples = train.take(train.spread(_EXAMPLE_FRAMES), chunk=1).frames
        self._distractors = distractors
        self._learner = Learner(
            policy.network, examples, generator, input_noise=options.input_noise or 0.0, distractors=distractors
        )

    @property
    def share_done(self) -> float:
        if self.planned_steps is not None:
            return self.step / self.planned_steps
        assert self.options.minutes is not None
        return self.seconds / (60 * self.options.minutes)

    @property
    def is_done(self) -> bool:
        return self.share_done >= 1

    def advance(self) -> Metrics:
        started = time.monotonic()
        self._share_before = self.share_done
        generator = np.random.default_rng(derive_seeds(self.options.seed, "imitation", _SEED_WORDS, self.step))
        batch = self.train.take(
            generator.integers(len(self.train), size=self.batch_size), self.policy.network.options.chunk
        )
        learning_rate = self._learning_rate()
        metrics = self._learner.update(batch, generator, learning_rate) | {"learning_rate": learning_rate}
        if not math.isfinite(metrics["grad_norm"]):
            raise DivergedError(f"the imitation diverged at step {self.step:,}; lower --learning-rate")
        self.step += 1
        self.seconds += time.monotonic() - started
        return {f"imitation/{name}": value for name, value in metrics.items()} | {"time/time_elapsed": self.seconds}

    def evaluation_is_due(self) -> bool:
        is_new_part = int(self.share_done * _VALIDATIONS) > int(self._share_before * _VALIDATIONS)
        return self.held_out is not None and is_new_part

    def evaluate(self) -> Evaluation:
        assert self.held_out is not None
        held_out = action_errors(self.policy.network, self.held_out, count=_VALIDATION_STEPS)
        learnt = action_errors(self.policy.network, self.train, count=_VALIDATION_STEPS)
        error = float(held_out.policy.mean())
        metrics = {"imitation/validation_error": error, "imitation/training_error": float(learnt.policy.mean())}
        return Evaluation(metrics, score=-error, components={"validation": {"error": error}})

    def model_state(self) -> Tree:
        return {"policy": chunk_policy_state(self.policy)}

    def state_dict(self) -> Tree:
        objects = {} if self._distractors is None else {"objects": self._distractors.cache.state_dict()}
        return objects | {
            "learner": self._learner.state_dict(),
            "progress": {"seconds": self.seconds, "data": self._data_digest()},
        }

    def stored_score(self, checkpoint: Checkpoint) -> float | None:
        return -float(checkpoint.components["validation"]["error"])

    def restore(self, path: Path, checkpoint: Checkpoint, *, has_new_budget: bool) -> None:
        """Go on from a checkpoint, whose weights the policy already has."""
        with expecting_contents(path):
            progress = checkpoint.components["progress"]
            if progress["data"] != self._data_digest():
                raise InputError(
                    f"{self.header.subject} no longer holds the episodes that this run learnt from. "
                    "Name them with --data, or start a new run."
                )
            self._learner.load_state_dict(checkpoint.components["learner"])
            self.seconds = float(progress["seconds"])
        self.step = checkpoint.step
        if has_new_budget and self.share_done > 1:
            spent = f"{self.step:,} steps in {self.seconds / 60:.3g} minutes"
            raise InputError(
                f"the budget is the new total, and the run has already taken {spent}. Give higher --steps or --minutes."
            )

    def _learning_rate(self) -> float:
        rising = min(1.0, (self.step + 1) / _WARM_UP_UPDATES)
        falling = min(1.0, (1 - self.share_done) / _DECAYING_SHARE + _LEAST_RATE_SHARE)
        return self.options.learning_rate * rising * falling

    def _data_digest(self) -> str:
        return digest({"states": self.train.states, "episodes": np.array(self.train.digests)})
