"""Soft actor-critic (Haarnoja et al. 2018) with categorical critics and normalised weights."""
