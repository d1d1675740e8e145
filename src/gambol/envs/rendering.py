"""Draw an env's frames, on machines without a display too."""

import os
import subprocess
import sys
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from gambol.envs.faults import describe_exception
from gambol.errors import EnvError, InputError, install_hint

_DEFAULT_FPS = 30
_HEADLESS_BACKENDS = ["egl", "osmesa"]
_PROBE_SECONDS = 60
_MUJOCO_PROBE = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
with mujoco.Renderer(model, 16, 16) as renderer:
    renderer.update_scene(mujoco.MjData(model))
    renderer.render()
"""


@cache
def mujoco_can_draw(backend: str) -> bool:
    """Try a back end in another process, because one that lacks its driver may abort the process that it runs in."""
    variables = {name: value for name, value in os.environ.items() if name != "PYOPENGL_PLATFORM"}
    variables["MUJOCO_GL"] = backend
    command = [sys.executable, "-P", "-c", _MUJOCO_PROBE]
    try:
        probe = subprocess.run(command, env=variables, capture_output=True, timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0


def has_display() -> bool:
    return sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ


def choose_mujoco_backend() -> None:
    """Set MUJOCO_GL to the first back end that works. If the user has set it, only that one is tried."""
    wanted = os.environ.get("MUJOCO_GL")
    if wanted:
        candidates = [wanted]
    elif has_display():
        candidates = ["glfw", *_HEADLESS_BACKENDS]
    else:
        candidates = _HEADLESS_BACKENDS
    for backend in candidates:
        if mujoco_can_draw(backend):
            os.environ["MUJOCO_GL"] = backend
            return
    cure = "Unset MUJOCO_GL, or install" if wanted else "Install"
    raise InputError(
        f"MuJoCo cannot draw here with MUJOCO_GL={' or '.join(candidates)}. "
        f"{cure} a back end that needs no display, on Debian or Ubuntu with: apt-get install libosmesa6"
    )


def prepare_rendering(env: Any, name: str, purpose: str) -> None:
    """Check that the env is set to draw, and for MuJoCo choose how. `purpose` names what needs the frames."""
    if env.render_mode != "rgb_array":
        raise InputError(
            f"{purpose} needs render_mode='rgb_array', and {name} has {env.render_mode!r}. Create the env with that "
            "mode, or let the function that makes it take a render_mode argument. A TensorEnv defines render() "
            "instead."
        )
    if not has_display():  # pygame would print errors as it looks for one.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if _uses_mujoco(env):
        choose_mujoco_backend()


def _uses_mujoco(env: gymnasium.Env) -> bool:
    """Look for a MuJoCo model among the env's attributes, by the class's name, so that MuJoCo need not be installed."""
    attributes = [getattr(env.unwrapped, "model", None), *vars(env.unwrapped).values()]
    return _is_dm_control(env) or any(type(attribute).__name__ == "MjModel" for attribute in attributes)


def _is_dm_control(env: gymnasium.Env) -> bool:
    return any(base.__name__ == "DmControlCompatibilityV0" for base in type(env.unwrapped).__mro__)


def check_it_draws(env: Any, name: str) -> None:
    """Reset the env and draw one frame, so that an env that cannot draw is refused before anything is written."""
    try:
        env.reset(seed=0)
        render_frame(env, name)
    except EnvError as error:
        raise InputError(str(error)) from error


def render_frame(env: gymnasium.Env | VectorEnv, name: str) -> np.ndarray:
    """Return the present frame as uint8 (height, width, 3). Of a vector env, it is that of the first env."""
    try:
        drawn: Any = env.render()
        frame = np.asarray(drawn[0] if isinstance(env, VectorEnv) else drawn)
    except EnvError:
        raise
    except Exception as error:
        raise EnvError(f"{name}: render raised {describe_exception(error)}{_cure_for(error)}") from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise EnvError(f"{name}: render gave {frame.dtype} of shape {frame.shape}, not uint8 (height, width, 3)")
    return frame[..., :3]


def _cure_for(error: Exception) -> str:
    if "pygame" in str(error):
        return f"; {install_hint('video')}"
    if "OpenGL" in str(error):  # A user's own code has imported a simulator that chooses its back end at once.
        return "; without a display, set MUJOCO_GL=egl or MUJOCO_GL=osmesa before the program starts"
    return ""


def frames_per_second(env: gymnasium.Env) -> float:
    """Return the rate at which the env's frames play in real time."""
    if _is_dm_control(env):  # Shimmy's `render_fps` holds the milliseconds of a step.
        return 1 / env.get_wrapper_attr("dt")
    return float(env.metadata.get("render_fps") or _DEFAULT_FPS)
