"""Telling a user who drops the state between calls of `predict`, which fails without an error."""

from gambol.errors import log

_CALLS = 20


class StateReminder:
    def __init__(self) -> None:
        self._calls_in_a_row = 0

    def note(self, is_dropped: bool) -> None:
        self._calls_in_a_row = self._calls_in_a_row + 1 if is_dropped else 0
        if self._calls_in_a_row == _CALLS:
            log.warning("This policy acts on its past: pass the state that predict returns to the next call.")
