"""`gambol world loop` at its defaults, with its last model judged by the planning tests.

Each part adds to results/loop.json.

pusht                   from PushT's frames and the pusher's position
pusht-white, pusht-pink the same steps and minutes in one round, which explores by that noise alone; with -10 after
                        the name, the same steps in 10 minutes
fetch                   FetchPush from its camera and the gripper's position
fetch-fenced            the same, in an env that keeps the gripper in a box over the table, as a real robot's would

The loop gets each scene as a plain env, and never sees a demonstration, a script or a task.
"""

import time
from functools import partial
from types import SimpleNamespace

import gymnasium
import harness
import numpy as np
from gymnasium import spaces
from planning import ONE_THREAD, main, scene_module, success

import gambol
from gambol.jobs.world import rounds

keep = partial(harness.keep, "loop")


class SceneEnv(gymnasium.Env):
    """Observes the robot's own position, and renders the frame that the planning test shows."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, name):
        self._scene = scene_module(name).Scene()
        self._is_pusht = name == "pusht"
        self.action_space = self._scene.action_space if self._is_pusht else spaces.Box(-1, 1, (3,))
        self.observation_space = spaces.Dict(agent=spaces.Box(-np.inf, np.inf, self.action_space.shape))

    def reset(self, *, seed=None, options=None):
        (self._scene if self._is_pusht else self._scene.env).reset(seed=seed)
        return self._observation(), {}

    def step(self, action):
        self._scene.step(action)
        return self._observation(), 0.0, False, False, {}

    def render(self):
        return self._scene.observe()["image"]

    def _observation(self):
        return {"agent": np.float32(self._scene.agent.position if self._is_pusht else self._scene.gripper)}


class FencedEnv(SceneEnv):
    """Cuts each move of Fetch's gripper short at the walls of a box, 40 cm wide and 10 cm high, that stands on the table."""

    LOW = (1.13, 0.55, 0.4)
    HIGH = (1.53, 0.95, 0.5)
    METRES_PER_ACTION = 0.05

    def step(self, action):
        here = self._scene.gripper
        aim = np.clip(here + self.METRES_PER_ACTION * action, self.LOW, self.HIGH)
        return super().step((aim - here) / self.METRES_PER_ACTION)


class ForTheTest:
    """A loop's model as the planning tests take one. They name the state by its key alone."""

    def __init__(self, world):
        self.cameras = world.cameras
        self.horizon = world.horizon
        self.plan = world.plan
        self.network = SimpleNamespace(layout=SimpleNamespace(state_names=["agent"]))


def loop(name, work, seed, noise=None, minutes=None, *, fenced=False):
    label = "-".join(str(part) for part in (name, "fenced" if fenced else None, noise, minutes) if part is not None)
    out = work / f"loop-{label}-{seed}"
    env = partial(FencedEnv if fenced else SceneEnv, name)
    rounds.time = SimpleNamespace(monotonic=time.process_time)
    if out.exists():
        world = gambol.resume(out, env=env, quiet=True)
    else:
        options = {} if noise is None else {"noise": noise, "rounds": 1, "paste": False}
        options |= {} if minutes is None else {"minutes": minutes}
        world = gambol.loop_world(env, out=out, state="agent", seed=seed, **ONE_THREAD | options)
    history = world.results["history"]
    history[-1]["success"] = success(ForTheTest(world), scene_module(name))["success"]
    keep(f"{label}, seed {seed}", history)


PARTS = {name: partial(loop, name) for name in ("pusht", "fetch")}
PARTS["fetch-fenced"] = partial(loop, "fetch", fenced=True)
for noise in ("white", "pink"):
    PARTS[f"pusht-{noise}"] = partial(loop, "pusht", noise=noise)
    PARTS[f"pusht-{noise}-10"] = partial(loop, "pusht", noise=noise, minutes=10)

if __name__ == "__main__":
    main(__doc__, PARTS)
