"""What the demonstrations show of their own meaning: which values are angles, position targets or choices."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from gambol.config.imitation import ChunkOptions
from gambol.episodes.source import Source
from gambol.errors import InputError
from gambol.imitation.inputs import Inputs
from gambol.imitation.steps import Steps
from gambol.policy.chunks.layout import ChunkLayout
from gambol.policy.chunks.network import ChunkNetwork
from gambol.spaces.flat import ValueRanges, value_ranges

_TURN = 2 * math.pi
_TURN_TOLERANCE = 1e-3
_LARGEST_ANGLE_STEP = math.pi / 2
_LARGEST_TARGET_DISTANCE = 0.5  # in standard deviations of the action
_LEAST_SPEED_COSINE = 0.9
_TINY = 1e-30
_MOST_CHOICES = 64  # Whole numbers of a wider range are taken for a quantity.
_STEPS_FOR_MOMENTS = 20_000
_VALUES_FOR_MOMENTS = 2**24
_FRAMES_FOR_MOMENTS = 64


def find_angles(states: np.ndarray, previous_states: np.ndarray) -> list[int]:
    """Find the values that lie within one turn, and whose only jumps are by nearly a whole turn."""
    jumps = np.abs(states - previous_states)
    wraps = jumps > _TURN - _LARGEST_ANGLE_STEP
    is_smooth = (jumps < _LARGEST_ANGLE_STEP) | wraps
    is_within_turn = np.ptp(states, axis=0) <= _TURN + _TURN_TOLERANCE
    return list(np.flatnonzero(is_within_turn & wraps.any(axis=0) & is_smooth.all(axis=0)).tolist())


def find_anchors(actions: np.ndarray, states: np.ndarray, changes: np.ndarray, angles: list[int]) -> list[int | None]:
    """For each value of the actions, find the position in the state that it stays close to, if there is one.

    `changes` are those of the states in the step before. A commanded speed also stays close to a measured one, which
    gives itself away by following the changes of another value.
    """
    directions = changes / np.linalg.norm(changes, axis=0).clip(min=_TINY)
    anchors: list[int | None] = []
    for values in actions.T:
        distances = np.sqrt(np.square(states - values[:, None], dtype=np.float64).mean(axis=0))
        distances[angles] = np.inf
        anchor = None
        if distances.min(initial=np.inf) < _LARGEST_TARGET_DISTANCE * values.std(dtype=np.float64):
            nearest = states[:, distances.argmin()]
            is_speed = np.abs(nearest @ directions).max() > _LEAST_SPEED_COSINE * np.linalg.norm(nearest)
            anchor = None if is_speed else int(distances.argmin())
        anchors.append(anchor)
    return anchors


def anchors_by_name(anchors: list[int | None], actions: list[str | None], states: list[str | None]) -> list[int | None]:
    """Add the targets that bear the name of a value of the state, if the `anchors` that were found bear that out.

    A joint that hardly moves, or fingers that an object stops, do not stay close enough to their targets to be found.
    """
    namesakes = [states.index(name) if name is not None and states.count(name) == 1 else None for name in actions]
    found = [(anchor, namesake) for anchor, namesake in zip(anchors, namesakes, strict=True) if anchor is not None]
    if found and all(anchor == namesake for anchor, namesake in found):
        return namesakes
    return anchors


def survey(inputs: Inputs, steps: Steps) -> ChunkLayout:
    """Describe the columns, as the steps that are learnt from show them."""
    data = inputs.data
    low, high, is_choice = _action_ranges(inputs, steps.actions)
    angles = find_angles(steps.states, steps.states[steps.previous(np.arange(len(steps)))])
    some = steps.spread(_STEPS_FOR_MOMENTS)
    changes = steps.states[some] - steps.states[steps.previous(some)]
    anchors = find_anchors(steps.actions[some][:, ~is_choice], steps.states[some], changes, angles)
    source = data.source
    action_names = [name for column in source.actions for name in _value_names(source, column)]
    state_names = [name for each in inputs.states for name in _value_names(source, each.column)[each.start : each.stop]]
    continuous_names = [name for name, chooses in zip(action_names, is_choice, strict=True) if not chooses]
    unwrapped_names = [None if place in angles else name for place, name in enumerate(state_names)]
    return ChunkLayout(
        states=inputs.states,
        cameras=data.cameras,
        size=list(data.size or ()),
        angles=angles,
        action_columns=data.source.actions,
        low=low.tolist(),
        high=high.tolist(),
        is_choice=is_choice.tolist(),
        anchors=anchors_by_name(anchors, continuous_names, unwrapped_names),
    )


def new_network(layout: ChunkLayout, options: ChunkOptions, steps: Steps, generator: torch.Generator) -> ChunkNetwork:
    """Make a network with random weights, and with the moments of these steps."""
    network = ChunkNetwork(layout, options)
    network.initialize(generator)
    states = torch.from_numpy(steps.states)
    network.states.fit(states)
    network.fit_motion(states, states[steps.previous(np.arange(len(steps)))])
    some = steps.spread(_VALUES_FOR_MOMENTS // network.code_width)
    network.actions.fit(torch.from_numpy(steps.chunks(some, options.chunk)), states[some])
    examples = steps.take(steps.spread(_FRAMES_FOR_MOMENTS), chunk=1)
    for encoder, frames in zip(network.encoders, examples.frames, strict=True):
        encoder.fit(torch.from_numpy(frames))
    return network


def _value_names(source: Source, column: str) -> Sequence[str | None]:
    return source.value_names.get(column) or [None] * source.columns[column].width


def _action_ranges(inputs: Inputs, actions: np.ndarray) -> ValueRanges:
    """The range of each value. An env says which are choices. Without one, an action of a few integers is."""
    low = actions.min(axis=0).astype(np.float64)
    high = actions.max(axis=0).astype(np.float64)
    env = inputs.env
    if env is None:
        are_choices = all(inputs.data.whole_actions) and (high - low < _MOST_CHOICES).all()
        return ValueRanges(low, high, np.full(len(low), are_choices))
    is_choice = value_ranges(env.actions).is_choice
    if len(is_choice) != len(low):
        raise InputError(
            f"the data's actions have {len(low)} values, but {env.name} takes {env.actions}. "
            "--action chooses the vectors that make them."
        )
    if (actions[:, is_choice] % 1).any():
        raise InputError(f"{env.name} takes the choices {env.actions}, but the data's actions are not whole numbers")
    return ValueRanges(low, high, is_choice)
