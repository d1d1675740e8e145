"""DeepMind Control's tasks, which Shimmy registers with Gymnasium as `dm_control/DOMAIN-TASK-v0`."""

import logging
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gambol.envs.rendering import choose_mujoco_backend, has_display
from gambol.errors import InputError, import_extra

ID_PREFIX = "dm_control/"
_EXTRA = "dm-control"


def register_envs(env_id: str) -> None:
    """Import Shimmy, which registers the ids. dm_control fixes its back end at its import, so one is chosen first."""
    import_extra("dm_control", _EXTRA, env_id)  # Without it, Shimmy would import and register nothing.
    if not has_display() and "MUJOCO_GL" not in os.environ:
        with suppress(InputError):  # A run that draws gets this error later, and the others need no back end.
            choose_mujoco_backend()
    # dm_control logs through absl, which gives a root logger without handlers one that would repeat every notice.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="glfw")
            import_extra("shimmy", _EXTRA, env_id)
    finally:
        logging.root.removeHandler(placeholder)


def with_task_camera(env_id: str, kwargs: Mapping[str, Any], *, side: int | None) -> dict[str, Any]:
    """Add the arguments that draw from the task's own camera, in a square of `side` pixels if that is given.

    The default is a free camera, which a walking body soon leaves behind. A user's own `render_kwargs` win.
    """
    # The quadruped's first camera is far away, and its third follows it from the side.
    settings = {"camera_id": 2 if env_id.startswith(f"{ID_PREFIX}quadruped-") else 0}
    if side is not None:
        settings |= {"height": side, "width": side}
    return {**kwargs, "render_kwargs": settings | dict(kwargs.get("render_kwargs") or {})}
