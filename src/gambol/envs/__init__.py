"""Making envs, and stepping many of them. Nothing here imports torch."""
