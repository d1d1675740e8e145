"""Telling when a sparse reward has been found."""

import numpy as np

from gambol.storage import Tree


class RewardSearch:
    """While every step has the same reward and none terminates, all policies look equally good.

    An actor that learnt from such steps would follow its critics' errors, and give up its noise for nothing.
    """

    def __init__(self) -> None:
        self.is_over = False
        self._first: float | None = None

    def add(self, rewards: np.ndarray, *, terminated: bool) -> None:
        """Take in some steps' rewards, and whether the last of them terminated."""
        if self._first is None:
            self._first = float(rewards[0])
        self.is_over = self.is_over or terminated or bool((rewards != self._first).any())

    def state_dict(self) -> Tree:
        return {"is_over": self.is_over, "first": self._first}

    def load_state_dict(self, state: Tree) -> None:
        self.is_over = bool(state["is_over"])
        self._first = state["first"]
