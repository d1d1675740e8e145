"""The stages in which a world model learns. `world/training.py` runs any sequence of them."""

from gambol.world.stages.base import Stage
from gambol.world.stages.dynamics import DynamicsStage
from gambol.world.stages.grpo import TuningStage
from gambol.world.stages.tokenizer import TokenizerStage

__all__ = ["DynamicsStage", "Stage", "TokenizerStage", "TuningStage"]
