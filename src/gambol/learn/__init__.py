"""Collecting experience, computing gradients from it, and applying them."""
