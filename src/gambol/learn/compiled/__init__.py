"""numba kernels for actor-critics on the CPU. They work on the torch module's own memory."""
