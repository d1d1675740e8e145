"""numba kernels for MLP actor-critics on the CPU. They work on the torch module's own memory."""
