"""The control model: a few points for each camera, their dynamics, and planning among them."""
