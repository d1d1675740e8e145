"""Statistics over seeds, as Agarwal et al. 2021 recommend them."""

import numpy as np
from scipy.stats import trim_mean

_RESAMPLES = 2000


def iqm(values: np.ndarray) -> np.ndarray:
    """The mean of the middle half along the first axis. Of fewer than four, that is their mean."""
    return trim_mean(values, 0.25, axis=0)


def iqm_with_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With the ends of a 95% percentile bootstrap over the first axis, which are the same at each call."""
    picks = np.random.default_rng(0).integers(len(values), size=(len(values), _RESAMPLES))
    parts = np.array_split(picks, max(1, values.size // 2000), axis=1)
    low, high = np.percentile(np.concatenate([iqm(values[part]) for part in parts]), [2.5, 97.5], axis=0)
    return iqm(values), low, high
