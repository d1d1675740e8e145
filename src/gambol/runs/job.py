"""What the run loop asks of anything that learns: an agent's trainer, or a stage of a world model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from gambol.runs.checkpoint import Checkpoint, Header
from gambol.runs.folder import RunFolder
from gambol.storage import Tree

Metrics = dict[str, float]


class EarlierModel(NamedTuple):
    """A job's model as it was at an earlier step."""

    step: int
    components: Tree  # as `Job.model_state` gave them


class Evaluation(NamedTuple):
    """How good a job's model is at one step."""

    metrics: Metrics
    score: float  # higher is better, and the highest makes the best checkpoint
    components: Tree  # stored beside the model in the best checkpoint, for `Job.stored_score` to read
    earlier_model: EarlierModel | None = None  # what was evaluated, if the job has learnt more since


class Event(NamedTuple):
    """Something that gets a row of metrics to itself, such as a missed deadline."""

    step: int
    metrics: Metrics


class Requests(NamedTuple):
    """What the outside world has asked of a job since its last update."""

    stop: bool  # Ctrl-C or SIGTERM: save and quit
    end: bool  # a callback returned False: end the job here, as if its budget were spent


class Job(ABC):
    """Something that learns in updates. `Run` does its stopping, logging and checkpoints."""

    header: Header
    step: int  # of the metrics and the checkpoints: env steps for an agent, and updates for a world model
    evaluates_first = False  # whether the first weights may be the best, should learning only do harm
    ties_replace_best = True  # of equal scores, whether the later model is the best
    ends_with_best = False  # whether its result is its best weights, so that the last ones must be evaluated too

    @property
    @abstractmethod
    def is_done(self) -> bool:
        """Whether the budget is spent."""

    @abstractmethod
    def advance(self) -> Metrics:
        """Make one update, move `step` on, and return the update's metrics."""

    @abstractmethod
    def evaluation_is_due(self) -> bool:
        """Whether to evaluate now. It is asked once after each update."""

    @abstractmethod
    def evaluate(self) -> Evaluation:
        """Measure the model as it is now, without changing what will be learnt."""

    @abstractmethod
    def model_state(self) -> Tree:
        """A copy of the components that alone make a usable model."""

    @abstractmethod
    def state_dict(self) -> Tree:
        """The other components that resuming needs, such as the optimiser's state."""

    @abstractmethod
    def stored_score(self, checkpoint: Checkpoint) -> float | None:
        """The score in a stored best checkpoint, or None if it cannot be compared with this job's."""

    def save_files(self, folder: RunFolder) -> None:  # noqa: B027
        """Just before a checkpoint, write any state that is too large to go into each one, such as a replay buffer."""

    def heed(self, should_stop: Callable[[], bool]) -> None:  # noqa: B027
        """A job that must not wait for the end of an update to stop, as with a robot, keeps this and asks it."""

    def take_events(self) -> list[Event]:
        """The events up to `step` that have not been taken yet, oldest first."""
        return []

    def settle(self) -> bool:
        """Before the last checkpoint: stop whatever runs beside the updates, and take in what it has gathered.

        Returns whether the job can be saved even if its last update has failed midway.
        """
        return False

    def agree(self, requests: Requests) -> Requests:
        """A job that runs in several processes combines their requests here, so that all act on them together."""
        return requests

    def wait_for_others(self) -> None:  # noqa: B027
        """A job that runs in several processes waits here before it quits, so that the one that saves can finish."""
