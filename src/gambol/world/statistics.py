"""The statistics by which a model standardises actions, states and rewards."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gambol.storage import Tree

LAGS = 32
_UNCORRELATED_GAP = 2.0  # the mean squared difference of two independent values, in units of their variance


@dataclass(frozen=True, kw_only=True)
class ColumnStats:
    """Statistics of each column of some episodes' rows. A constant column has a `std` of 1."""

    mean: np.ndarray
    std: np.ndarray
    change: np.ndarray  # the root mean square of a step's change, in units of `std`
    autocorrelation: np.ndarray  # (LAGS, columns): with the value 1, 2, … steps before
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def measure(cls, episodes: Iterable[np.ndarray], width: int) -> Self:
        """Go once through episodes of (steps, width) rows, and merge their moments (Chan et al. 1979)."""
        count = 0
        mean = np.zeros(width)
        squared_deviations = np.zeros(width)
        low = np.full(width, np.inf)
        high = np.full(width, -np.inf)
        pairs = np.zeros((LAGS, 1))
        squared_gaps = np.zeros((LAGS, width))
        for episode in episodes:
            rows = episode.astype(np.float64)
            shift = rows.mean(axis=0) - mean
            count += len(rows)
            squared_deviations += len(rows) * (rows.var(axis=0) + shift**2 * (count - len(rows)) / count)
            mean += shift * len(rows) / count
            low = np.minimum(low, rows.min(axis=0))
            high = np.maximum(high, rows.max(axis=0))
            for lag in range(1, min(LAGS + 1, len(rows))):
                pairs[lag - 1] += len(rows) - lag
                squared_gaps[lag - 1] += np.square(rows[lag:] - rows[:-lag]).sum(axis=0)
        std = np.where(high > low, np.sqrt(squared_deviations / count), 1.0)
        gaps = np.where(pairs > 0, squared_gaps / np.maximum(pairs, 1) / std**2, _UNCORRELATED_GAP)
        return cls(
            mean=mean.astype(np.float32),
            std=std.astype(np.float32),
            change=np.where(gaps[0] > 0, np.sqrt(gaps[0]), 1.0).astype(np.float32),
            autocorrelation=(1 - gaps / _UNCORRELATED_GAP).clip(0, 1).astype(np.float32),
            low=low.astype(np.float32),
            high=high.astype(np.float32),
        )

    def standardize(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.mean) / self.std).astype(np.float32)

    def restore(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `standardize`."""
        return rows * self.std + self.mean

    def widened(self, other: "ColumnStats") -> Self:
        """The same standardisation, with a range that also covers the other's."""
        return replace(self, low=np.minimum(self.low, other.low), high=np.maximum(self.high, other.high))

    def spread_over(self, columns: np.ndarray, width: int) -> Self:
        """The statistics of wider rows, which hold the present ones at `columns` and have always been 0 elsewhere."""
        wider = self.measure([np.zeros((1, width))], width)
        for name, values in vars(self).items():
            getattr(wider, name)[..., columns] = values
        return wider

    def state_dict(self) -> Tree:
        """Files store the autocorrelation as "memory"."""
        state = dict(vars(self))
        state["memory"] = state.pop("autocorrelation")
        return state

    @classmethod
    def from_state(cls, state: Tree) -> Self:
        arrays = dict(state)
        arrays["autocorrelation"] = arrays.pop("memory")
        return cls(**arrays)
