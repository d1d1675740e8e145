"""A warning for users who do not pass the state back to `predict`, which makes a policy act worse without any error."""

from gambol.errors import log

_CALLS_BEFORE_WARNING = 20


class DroppedStateCheck:
    """Warns when many calls in a row come without a state. A few may simply be first steps of episodes."""

    def __init__(self) -> None:
        self._calls_in_a_row = 0

    def update(self, *, is_dropped: bool) -> None:
        self._calls_in_a_row = self._calls_in_a_row + 1 if is_dropped else 0
        if self._calls_in_a_row == _CALLS_BEFORE_WARNING:
            log.warning(
                "This policy depends on earlier steps: pass the state that predict returns to the next call. "
                "Without it the policy acts worse, and any limit on the change of its actions does not hold."
            )
