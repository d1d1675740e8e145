"""The one place that uses Ray's private names. pyproject.toml bounds Ray's version for its sake."""

import os
import sys
from typing import Any

# With "0", Ray listens on loopback alone. Despite the name it holds on Linux too, where the default is "1".
CLUSTER_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def reload_ray_settings(ray: Any) -> None:
    """Make Ray read CLUSTER_VARIABLE, RAY_AUTH_MODE and RAY_AUTH_TOKEN from the environment again.

    Ray reads each once in a process, the first at its import, and `ray.init` has no argument for them. Given the
    address 127.0.0.1, it takes the machine's outer address instead. Without this function, a program that had imported
    Ray would get a private Ray that listens on the network, and a run's token would outlive the run.
    """
    constants = ray._private.ray_constants
    default = "0" if sys.platform in ("darwin", "win32") else "1"
    constants.ENABLE_RAY_CLUSTER = os.environ.get(CLUSTER_VARIABLE, default).lower() in ("1", "true")
    core = ray._raylet
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()
