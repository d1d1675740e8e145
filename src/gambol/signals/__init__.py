"""Reward signals. Each works alone, on plain tensors, in any training loop."""

from gambol.signals.base import Reward, Signal, Transitions
from gambol.signals.curiosity import Curiosity
from gambol.signals.elliptical import E3B
from gambol.signals.gail import GAIL
from gambol.signals.rnd import RND

__all__ = ["E3B", "GAIL", "RND", "Curiosity", "Reward", "Signal", "Transitions"]
