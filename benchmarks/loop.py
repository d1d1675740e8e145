"""`gambol world loop` at its defaults, with its last model judged by the planning tests.

Each part adds to results/loop.json.

pusht                   from PushT's frames and the pusher's position
pusht-white, pusht-pink the same steps and minutes in one round, which explores by that noise alone; with -10 after
                        the name, the same steps in 10 minutes
fetch                   FetchPush from its camera and the gripper's position
clutter                 a small puck on a cluttered floor, from a noisy camera and the pusher's position

The loop's defaults were tuned on PushT alone. It gets each scene as a plain env, and never sees a
demonstration, a script or a task.
"""

import time
from functools import partial
from types import SimpleNamespace

import clutter_tasks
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
        self.observation_space = spaces.Dict(agent=spaces.Box(-np.inf, np.inf, self.action_space.shape))

    def reset(self, *, seed=None, options=None):
        self._start(seed)
        return self._observation(), {}

    def step(self, action):
        self._scene.step(action)
        return self._observation(), 0.0, False, False, {}

    def render(self):
        return self._scene.observe()["image"]

    def _observation(self):
        return {"agent": np.float32(self._position())}


class PushTEnv(SceneEnv):
    action_space = spaces.Box(0, 512, (2,))

    def _start(self, seed):
        self._scene.reset(seed=seed)

    def _position(self):
        return self._scene.agent.position


class FetchEnv(SceneEnv):
    action_space = spaces.Box(-1, 1, (3,))

    def _start(self, seed):
        self._scene.env.reset(seed=seed)

    def _position(self):
        return self._scene.gripper


class ClutterEnv(SceneEnv):
    action_space = spaces.Box(-1, 1, (2,))

    def _start(self, seed):
        self._scene.place(clutter_tasks.random_start(np.random.default_rng(seed)))

    def _position(self):
        return self._scene.moment.pusher


ENVS = {"pusht": PushTEnv, "fetch": FetchEnv, "clutter": ClutterEnv}


class ForTheTest:
    """A loop's model as the planning tests take one. They name the state by its key alone."""

    def __init__(self, world):
        self.cameras = world.cameras
        self.horizon = world.horizon
        self.plan = world.plan
        self.network = SimpleNamespace(layout=SimpleNamespace(state_names=["agent"]))


def loop(name, work, seed, noise=None, minutes=None):
    label = "-".join(str(part) for part in (name, noise, minutes) if part is not None)
    out = work / f"loop-{label}-{seed}"
    env = partial(ENVS[name], name)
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


PARTS = {name: partial(loop, name) for name in ENVS}
for noise in ("white", "pink"):
    PARTS[f"pusht-{noise}"] = partial(loop, "pusht", noise=noise)
    PARTS[f"pusht-{noise}-10"] = partial(loop, "pusht", noise=noise, minutes=10)

if __name__ == "__main__":
    main(__doc__, PARTS)
