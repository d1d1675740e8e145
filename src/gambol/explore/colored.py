"""Gaussian noise whose power falls as 1/f^β (Timmer and König 1995)."""

import numpy as np

from gambol.explore.noise import CHUNK_STEPS, ChunkedNoise, Shape

BLOCK_LENGTH = 16_384
_KEPT_VALUES = 2**26  # 256 MB
_VALUES_PER_TRANSFORM = 2**18


def power_spectrum(beta: float, length: int) -> np.ndarray:
    """Return the power at the frequencies of a real FFT, scaled so that the noise has a variance of 1.

    The constant term has the power of the lowest frequency.
    """
    power = np.maximum(np.arange(length // 2 + 1), 1.0) ** -beta
    return power / np.fft.irfft(power, length)[0]


class ColoredNoise(ChunkedNoise):
    """White noise filtered by FFT, in independent blocks of `length` steps."""

    def __init__(self, shape: Shape, seed: int | None, beta: float, length: int) -> None:
        super().__init__(shape, seed)
        self._length = length
        self._gain = np.sqrt(power_spectrum(beta, length))
        self._channels = shape[0] * shape[1]
        # With thousands of envs a block outgrows memory. Then one chunk is kept, and the block is made again for each.
        self._chunk_steps = min(length, max(CHUNK_STEPS, _KEPT_VALUES // self._channels))

    def _chunk_around(self, step: int) -> tuple[int, np.ndarray]:
        block, offset = divmod(step, self._length)
        first = offset - offset % self._chunk_steps
        steps = min(self._chunk_steps, self._length - first)
        generator = self._generator(block)
        chunk = np.empty((steps, self._channels), np.float32)
        group = max(1, _VALUES_PER_TRANSFORM // self._length)
        for channel in range(0, self._channels, group):
            white = generator.standard_normal((min(group, self._channels - channel), self._length))
            colored = np.fft.irfft(np.fft.rfft(white) * self._gain, self._length)
            chunk[:, channel : channel + group] = colored[:, first : first + steps].T
        return block * self._length + first, chunk.reshape(steps, *self.shape)
