"""The kinds of world model, by the name that `--kind` takes."""

from gambol.config.world import CONTROL, VIDEO, ModelOptions
from gambol.world.base import WorldNetwork
from gambol.world.control.network import ControlNetwork
from gambol.world.layout import Layout
from gambol.world.network import VideoNetwork

_NETWORKS: dict[str, type[WorldNetwork]] = {VIDEO: VideoNetwork, CONTROL: ControlNetwork}


def build_network(options: ModelOptions, layout: Layout) -> WorldNetwork:
    """A network of the options' kind, whose weights are all 0."""
    return _NETWORKS[options.kind](options, layout)
