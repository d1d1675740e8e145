"""One package for each algorithm, with its options, presets, losses and kernels. `config/algorithms.py` lists them."""
