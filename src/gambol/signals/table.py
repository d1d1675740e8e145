"""The signals that have a name. `config.signals` has their settings, under the same names."""

from gambol.signals.base import Signal
from gambol.signals.curiosity import Curiosity
from gambol.signals.elliptical import E3B
from gambol.signals.gail import GAIL
from gambol.signals.rnd import RND

SIGNALS: dict[str, type[Signal]] = {"curiosity": Curiosity, "rnd": RND, "e3b": E3B, "gail": GAIL}
