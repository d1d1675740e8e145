"""The steps of some demonstrations, each with its observation, the one before, and the chunk of actions from there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gambol.episodes.clips import Clips
from gambol.imitation.inputs import Inputs

_SPLIT_SEED = 0  # Runs that read the same columns hold out the same episodes, so their errors can be compared.


class StepBatch(NamedTuple):
    """B steps. At an episode's first step, the observation before is the step's own."""

    states: np.ndarray  # (B, state_width)
    previous_states: np.ndarray
    frames: list[np.ndarray]  # for each camera, uint8 (B, H, W, 3)
    previous_frames: list[np.ndarray]
    chunks: np.ndarray  # (B, chunk, action width). Past an episode's end, its last action repeats.


class Steps:
    """Steps are numbered through the episodes, as `clips` of two frames are. Vectors are in memory, and frames on disk.

    Attributes:
        states, actions: One row for each step.
        firsts, lasts: For each step, the number of its episode's first step and of its last.
    """

    def __init__(self, clips: Clips, state_places: Sequence[int], cameras: Sequence[str]) -> None:
        self._clips = clips
        self._cameras = cameras
        states = []
        actions = []
        for episode, start, stop in clips.spans.tolist():
            stored_actions = clips.column("actions", episode)
            stored_states = clips.column("states", episode)
            assert stored_actions is not None
            actions.append(stored_actions[start : stop - 1])
            if stored_states is not None:
                states.append(stored_states[start : stop - 1, state_places])
        self.actions = np.concatenate(actions)
        self.states = np.concatenate(states) if states else np.empty((len(self.actions), 0), np.float32)
        lengths = np.array([len(rows) for rows in actions])
        self.episodes = len(lengths)
        self.firsts = np.repeat(lengths.cumsum() - lengths, lengths)
        self.lasts = np.repeat(lengths.cumsum() - 1, lengths)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def digests(self) -> list[int]:
        """Numbers that stand for the episodes' content."""
        return list(self._clips.digests.tolist())

    def previous(self, steps: np.ndarray) -> np.ndarray:
        return np.maximum(steps - 1, self.firsts[steps])

    def chunks(self, steps: np.ndarray, chunk: int) -> np.ndarray:
        return self.actions[np.minimum(steps[:, None] + np.arange(chunk), self.lasts[steps, None])]

    def take(self, steps: np.ndarray, chunk: int) -> StepBatch:
        previous = self.previous(steps)
        pairs = list(self._clips.take(previous).frames.values()) if self._cameras else []
        return StepBatch(
            states=self.states[steps],
            previous_states=self.states[previous],
            frames=[pair[np.arange(len(steps)), steps - previous] for pair in pairs],
            previous_frames=[pair[:, 0] for pair in pairs],
            chunks=self.chunks(steps, chunk),
        )

    def spread(self, count: int) -> np.ndarray:
        """Return the numbers of at most `count` steps, evenly spaced."""
        return np.linspace(0, len(self) - 1, min(count, len(self))).round().astype(np.int64)


def read_steps(inputs: Inputs, held_out: float, *, quiet: bool) -> tuple[Steps, Steps | None]:
    """Return the steps to learn from, and those that are held out, if any are."""
    data = inputs.data
    column_starts = {name: data.source.width(data.state_names[:index]) for index, name in enumerate(data.state_names)}
    places = [
        column_starts[state.column] + place for state in inputs.states for place in range(state.start, state.stop)
    ]
    clips = data.clips(2, quiet=quiet)
    if not held_out:
        return Steps(clips, places, data.cameras), None
    kept, held = clips.split(held_out, _SPLIT_SEED)
    return Steps(kept, places, data.cameras), Steps(held, places, data.cameras)
