from gambol.runs.seeds import derive_seed, derive_seeds

__all__ = ["derive_seed", "derive_seeds"]
