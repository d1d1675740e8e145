"""The stages in which a world model learns. `world/training.py` runs any sequence of them."""

from gambol.world.stages.base import Stage
from gambol.world.stages.dynamics import DynamicsStage
from gambol.world.stages.gradient import GradientStage
from gambol.world.stages.grpo import TuningStage
from gambol.world.stages.invariance import InvarianceStage
from gambol.world.stages.latent import LatentStage
from gambol.world.stages.points import PointStage
from gambol.world.stages.tokenizer import TokenizerStage

__all__ = [
    "DynamicsStage",
    "GradientStage",
    "InvarianceStage",
    "LatentStage",
    "PointStage",
    "Stage",
    "TokenizerStage",
    "TuningStage",
]
