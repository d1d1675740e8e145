"""World models of two kinds, video and control. `gambol.train_world` makes one, and `gambol.load` reads one."""

from gambol.world.model import Prediction, WorldModel, make_env
from gambol.world.mpc import Planner
from gambol.world.objective import Candidates

__all__ = ["Candidates", "Planner", "Prediction", "WorldModel", "make_env"]
