"""Statistics over seeds, as Agarwal et al. 2021 recommend them."""

import numpy as np
from scipy.stats import trim_mean

_RESAMPLES = 2000
_INTERVAL_PERCENTILES = (2.5, 97.5)
_VALUES_PER_CHUNK = 2000  # with more values than this, the resamples are taken in chunks, which bounds the memory


def iqm(values: np.ndarray) -> np.ndarray:
    """The interquartile mean: that of the middle half along the first axis. Of fewer than four, it is their mean."""
    return trim_mean(values, proportiontocut=0.25, axis=0)


def iqm_with_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The interquartile mean of (runs, ...) and the ends of its 95% percentile bootstrap, the same at each call."""
    picks = np.random.default_rng(seed=0).integers(len(values), size=(len(values), _RESAMPLES))
    chunks = np.array_split(picks, max(1, values.size // _VALUES_PER_CHUNK), axis=1)
    resampled = np.concatenate([iqm(values[chunk]) for chunk in chunks])
    low, high = np.percentile(resampled, _INTERVAL_PERCENTILES, axis=0)
    return iqm(values), low, high
