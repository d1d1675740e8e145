"""Draw an env's frames, on machines without a display too."""

import os
import subprocess
import sys
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from gambol.envs.faults import describe_exception
from gambol.errors import EnvError, InputError, install_hint

_MUJOCO_PROBE = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
with mujoco.Renderer(model, 16, 16) as renderer:
    renderer.update_scene(mujoco.MjData(model))
    renderer.render()
"""


@cache
def mujoco_can_draw(backend: str) -> bool:
    """Tried in another process, because a back end that lacks its driver may abort the one that it runs in."""
    environment = {name: value for name, value in os.environ.items() if name != "PYOPENGL_PLATFORM"}
    try:
        command = [sys.executable, "-P", "-c", _MUJOCO_PROBE]
        probe = subprocess.run(command, env=environment | {"MUJOCO_GL": backend}, capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0


def _has_display() -> bool:
    return sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ


def choose_mujoco_backend() -> None:
    wanted = os.environ.get("MUJOCO_GL")
    candidates = [wanted] if wanted else [*(["glfw"] if _has_display() else []), "egl", "osmesa"]
    working = next(filter(mujoco_can_draw, candidates), None)
    if working is None:
        raise InputError(
            f"MuJoCo cannot draw here with MUJOCO_GL={' or '.join(candidates)}. "
            + ("Unset MUJOCO_GL, or install" if wanted else "Install")
            + " a back end that needs no display, on Debian or Ubuntu with: apt-get install libosmesa6"
        )
    os.environ["MUJOCO_GL"] = working


def prepare_rendering(env: Any, name: str, purpose: str) -> None:
    """Check that the env is set to draw, and for MuJoCo choose how."""
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{purpose} needs a single env, and {name} is a vector env")
    if env.render_mode != "rgb_array":
        raise InputError(
            f"{purpose} needs render_mode='rgb_array', and {name} has {env.render_mode!r}. "
            "Make it so, or let its factory take a render_mode argument."
        )
    if not _has_display():  # pygame would print errors as it looks for one
        for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
            os.environ.setdefault(variable, "dummy")
    parts = getattr(env.unwrapped, "model", None), *vars(env.unwrapped).values()
    if any(type(part).__name__ == "MjModel" for part in parts):
        choose_mujoco_backend()


def check_it_draws(env: Any, name: str) -> None:
    try:
        env.reset(seed=0)
        render_frame(env, name)
    except EnvError as error:
        raise InputError(str(error)) from error


def render_frame(env: gymnasium.Env, name: str) -> np.ndarray:
    try:
        frame = np.asarray(env.render())
    except Exception as error:
        hint = f"; {install_hint('video')}" if "pygame" in str(error) else ""
        raise EnvError(f"{name}: render raised {describe_exception(error)}{hint}") from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise EnvError(f"{name}: render gave {frame.dtype} of shape {frame.shape}, not uint8 (height, width, 3)")
    return frame[..., :3]


def frames_per_second(env: gymnasium.Env) -> float:
    return float(env.metadata.get("render_fps") or 30)
