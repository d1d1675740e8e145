"""`--init` from an imitation: fit a new actor to the imitating policy, so that reinforcement learning can go on.

A flow-matching head gives no likelihood of its actions, which PPO and SAC need, so it cannot be fine-tuned itself.
"""

from pathlib import Path

import torch
from torch import Tensor

from gambol.algorithms.sac.networks import ActorNetwork, normalize_rows
from gambol.config.options import Config
from gambol.episodes.demonstrations import read_episodes
from gambol.errors import log
from gambol.nets.tensors import to_tensors, torch_threads
from gambol.policy.chunks.policy import ChunkPolicy
from gambol.policy.control import LAST_ACTIONS
from gambol.policy.network import Policy
from gambol.runs.seeds import derive_seed
from gambol.spaces.observations import Observations, join_observations

_PASSES = 60  # over the demonstrations' steps
_FEWEST_UPDATES = 200
_MOST_UPDATES = 1500
_BATCH_SIZE = 128
_CAMERA_BATCH_SIZE = 32
_LEARNING_RATE = 3e-3
_INPUT_NOISE = 0.2  # at most, in standard deviations
_LAST_ACTION_NOISE = 0.5  # at most, on actions scaled to [-1, 1]. It keeps the actor from copying its last action.
_MEASURED_STEPS = 256


def distil(student: Policy, teacher: ChunkPolicy, data: Path, config: Config) -> None:
    """Fit the student's deterministic action to the mean of the teacher's next one, at and near the data's steps.

    Where the teacher knows several ways, the student takes their average, and learning has to choose one again.
    """
    generator = torch.Generator().manual_seed(derive_seed(config.run.seed, "distillation"))
    observations = _read_observations(student, data)
    student.initialize(generator)
    student.observe(observations)
    tensors = to_tensors(observations, student.device)
    steps = len(next(iter(tensors.values())))
    spreads = {name: values.std(dim=0, correction=0) for name, values in tensors.items() if _is_vector(student, name)}
    batch_size = _CAMERA_BATCH_SIZE if student.cameras else _BATCH_SIZE
    updates = min(_MOST_UPDATES, max(_FEWEST_UPDATES, _PASSES * steps // batch_size))

    optimizer = torch.optim.Adam(student.parameters(), _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=1.0, end_factor=0.0, total_iters=updates)
    with torch_threads(config.run.threads):
        for _ in range(updates):
            rows = torch.randint(steps, (batch_size,), generator=generator)
            batch = _disturbed({name: values[rows] for name, values in tensors.items()}, spreads, generator)
            draws, wanted = _draws(student, teacher, batch)
            (draws - wanted).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            _keep_rows_at_unit_length(student)
        rows = torch.randint(steps, (_MEASURED_STEPS,), generator=generator)
        error = _action_error(student, teacher, {name: values[rows] for name, values in tensors.items()})
    log.warning(
        f"The imitation's own network cannot be fine-tuned, so {config.run.algo} starts from an actor that was fitted "
        f"to its mean action. On {data} they differ by {error:.1%} of the actions' range."
    )


def _read_observations(policy: Policy, data: Path) -> Observations:
    """All observations of the data, with the last actions if the policy sees those."""
    episodes = []
    for episode in read_episodes(data, policy.observations, policy.actions):
        observations = episode.observations
        if policy.control.history:
            last_actions = policy.control.episode_history(torch.from_numpy(episode.actions))
            observations = observations | {LAST_ACTIONS: last_actions.numpy()}
        episodes.append(observations)
    return join_observations(episodes)


def _is_vector(policy: Policy, name: str) -> bool:
    fields = policy.observations.fields
    return any(field.name == name and field.image is None and field.dtype.kind == "f" for field in fields)


def _disturbed(batch: dict[str, Tensor], spreads: dict[str, Tensor], generator: torch.Generator) -> dict[str, Tensor]:
    """Add noise of a random size to each row of the vectors and of the last actions."""
    largest = {name: _INPUT_NOISE * spread for name, spread in spreads.items()}
    if LAST_ACTIONS in batch:
        largest[LAST_ACTIONS] = torch.tensor(_LAST_ACTION_NOISE)
    disturbed = dict(batch)
    for name, scale in largest.items():
        values = batch[name]
        sizes = torch.rand(len(values), *[1] * (values.ndim - 1), generator=generator).square()
        disturbed[name] = values + scale * sizes * torch.randn(values.shape, generator=generator)
    return disturbed


def _draws(student: Policy, teacher: ChunkPolicy, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the student's draws, and those that would give the teacher's actions, or come nearest under a limit."""
    control = student.control
    with torch.no_grad():
        wanted = teacher.mean_rows(batch).clamp(student.low, student.high)
        if control.has_limit:
            wanted = control.draws_for(control.clip(wanted, batch[LAST_ACTIONS]), batch[LAST_ACTIONS])
    return student.draw(batch, student.initial_state(len(wanted))).actions, wanted


@torch.no_grad()
def _action_error(student: Policy, teacher: ChunkPolicy, batch: dict[str, Tensor]) -> float:
    """The mean difference of the actions that the env would get, as a share of their range."""
    draws, wanted = _draws(student, teacher, batch)
    if student.control.has_limit:
        draws = student.limit(draws, batch[LAST_ACTIONS])
        wanted = student.limit(wanted, batch[LAST_ACTIONS])
    return float((draws - wanted).abs().mean() / 2)


def _keep_rows_at_unit_length(policy: Policy) -> None:
    """SAC does this after each of its steps, and its first would otherwise change what has been fitted."""
    actor: torch.nn.Module = policy.actor
    if isinstance(actor, ActorNetwork):
        for layer in actor.hidden:
            normalize_rows(layer.weight)
