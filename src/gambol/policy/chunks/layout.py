"""What a chunk policy reads and gives, in the terms of the data that it learnt from."""

from dataclasses import asdict, dataclass, replace
from typing import Self

from gambol.storage import Tree


@dataclass(frozen=True)
class StateColumn:
    """A vector of the data, or a stretch of one.

    Attributes:
        name: The column's name, followed by [START:STOP] for a stretch.
        column: The column's name alone.
        start, stop: The values that are read, counted through the flattened column.
        column_width: The number of values in the whole column.
    """

    name: str
    column: str
    start: int
    stop: int
    column_width: int

    @property
    def width(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class ChunkLayout:
    """The state is all of the `states` side by side. An action is a flat vector, as a data set stores it.

    Attributes:
        size: The (height, width) at which the network reads each camera.
        angles: The values of the state that wrap round at 2π.
        action_columns: The data's columns that make an action, in their order.
        low, high: For each value of an action, the range of the demonstrations, or that of its choices.
        is_choice: For each value of an action, whether it is categorical.
        anchors: For each continuous value of an action, the value of the state that it is a target for, or None.
    """

    states: list[StateColumn]
    cameras: list[str]
    size: list[int]
    angles: list[int]
    action_columns: list[str]
    low: list[float]
    high: list[float]
    is_choice: list[bool]
    anchors: list[int | None]

    @property
    def state_width(self) -> int:
        return sum(state.width for state in self.states)

    @property
    def state_names(self) -> list[str]:
        """A name for each value of the state, such as observation.state[3]."""
        return [f"{state.column}[{place}]" for state in self.states for place in range(state.start, state.stop)]

    @property
    def continuous(self) -> list[int]:
        """The places of an action's continuous values."""
        return [place for place, is_choice in enumerate(self.is_choice) if not is_choice]

    @property
    def has_position_targets(self) -> bool:
        """One target is enough to tell, since a gripper or a joint that hardly moves is not recognised as one."""
        return any(anchor is not None for anchor in self.anchors)

    @property
    def choices(self) -> dict[int, range]:
        """The place of each of an action's choices, with the values that it can take."""
        places = [place for place, is_choice in enumerate(self.is_choice) if is_choice]
        return {place: range(int(self.low[place]), int(self.high[place]) + 1) for place in places}

    @property
    def code_width(self) -> int:
        """The length of an action's code: its continuous values, and then each choice one-hot."""
        return len(self.continuous) + sum(map(len, self.choices.values()))

    def to_json(self) -> Tree:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Tree) -> Self:
        return replace(cls(**stored), states=[StateColumn(**state) for state in stored["states"]])
