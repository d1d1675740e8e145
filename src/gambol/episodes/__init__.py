"""Episodes from npz, LeRobot, Minari, zarr, robomimic, videos and images, through one interface."""

from gambol.episodes.clips import ClipBatch, Clips
from gambol.episodes.dataset import Episodes, open_episodes
from gambol.episodes.reader import Episode

__all__ = ["ClipBatch", "Clips", "Episode", "Episodes", "open_episodes"]
