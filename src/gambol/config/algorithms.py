"""The table of algorithms. Each is a package whose `SPEC` declares it."""

import importlib

from gambol.config.algorithm_spec import AlgorithmSpec

_PACKAGES = {
    "ppo": "gambol.algorithms.ppo",
    "a2c": "gambol.algorithms.a2c",
    "a3c": "gambol.algorithms.a3c",
    "sac": "gambol.algorithms.sac",
}

ALGORITHMS: dict[str, AlgorithmSpec] = {
    name: importlib.import_module(package).SPEC for name, package in _PACKAGES.items()
}
