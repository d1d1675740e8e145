"""The motion reward: how well a predicted video gets the moving parts right. It works on plain tensors."""

from gambol.motion.distances import Distance, make_distance
from gambol.motion.regions import Regions, motion_regions
from gambol.motion.reward import MotionReward

__all__ = ["Distance", "MotionReward", "Regions", "make_distance", "motion_regions"]
