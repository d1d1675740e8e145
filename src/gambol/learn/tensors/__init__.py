"""Collecting from a tensor simulator and learning from it, with every step left on its device."""
