from gambol.training.setup import Custom
from gambol.training.setup import make_setup as make_plan

__all__ = ["Custom", "make_plan"]
