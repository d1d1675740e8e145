"""The numba kernels that algorithms share: matrix products, sums and Adam."""
