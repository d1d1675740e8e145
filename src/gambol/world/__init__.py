"""A tokenized video world model. `gambol.train_world` makes one, and `gambol.load` reads one."""

from gambol.world.model import Prediction, WorldModel, make_env

__all__ = ["Prediction", "WorldModel", "make_env"]
