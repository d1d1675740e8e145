"""The update and the actor's step as compiled kernels, which the torch code beside this package checks."""
