"""Small tasks with demonstrations, for the tests of imitation."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import gambol

HERE = str(Path(__file__))
TINY = {"steps": 3, "batch_size": 8, "width": 16, "chunk": 4, "replan_every": 2, "flow_steps": 2}


def imitate(data, **options):
    return gambol.imitate(data, quiet=True, **TINY | options)


def write(folder, episodes):
    """Plain npz files, which store no spaces. Each episode is a dict of arrays."""
    Path(folder).mkdir()
    for index, arrays in enumerate(episodes):
        np.savez(Path(folder, f"{index}.npz"), **arrays)
    return folder


def random_episodes(count=4, steps=12, seed=0, actions=2, **shapes):
    """Columns of these shapes, where three axes mean frames, and actions that stay near the state's first values."""
    generator = np.random.default_rng(seed)
    episodes = []
    for _ in range(count):
        arrays = {}
        for name, shape in shapes.items():
            rows = generator.uniform(0, 1, (steps + 1, *shape))
            arrays[name] = (255 * rows).astype(np.uint8) if len(shape) == 3 else rows.astype(np.float32)
        near = arrays["state"][:-1, :actions] if "state" in arrays else 0.5
        episodes.append(arrays | {"action": near + generator.uniform(-0.1, 0.1, (steps, actions))})
    return episodes


def play(agent, observations, **keywords):
    """The actions for a series of observations."""
    state = None
    actions = []
    for observation in observations:
        action, state = agent.predict(observation, state, **keywords)
        actions.append(action)
    return np.array(actions)


class Detour(gymnasium.Env):
    """A point must pass a wall that lies straight ahead, on either side. An action is a target for its position."""

    observation_space = spaces.Box(-2, 2, (2,), np.float32)
    action_space = spaces.Box(-2, 2, (2,), np.float32)
    STEPS = 16

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.array([-1, self.np_random.normal(0, 0.01)], np.float32)
        self.steps = 0
        return self.position, {}

    def step(self, action):
        before = self.position
        self.position = action.astype(np.float32)
        self.steps += 1
        has_crashed = before[0] < -0.8 <= self.position[0] and abs(self.position[1]) < 0.15
        has_arrived = np.abs(self.position - (1, 0)).max() < 0.2
        is_over = bool(has_crashed or has_arrived)
        return self.position, float(has_arrived), is_over, self.steps > 2 * self.STEPS, {"is_success": has_arrived}


def detours(count=40):
    """Half of them pass on the left, whatever the start."""
    generator = np.random.default_rng(0)
    x = np.linspace(-1, 1, Detour.STEPS + 1)
    episodes = []
    for index in range(count):
        y = (-1) ** index * 0.6 * np.sqrt(1 - x**2)
        path = np.stack([x, y + generator.normal(0, 0.01)], axis=1)
        episodes.append({"observation": path, "action": path[1:]})
    return episodes


class Reach(gymnasium.Env):
    """A point moves towards a goal at the speed that an action gives."""

    observation_space = spaces.Dict({name: spaces.Box(-9, 9, (1,), np.float32) for name in ("goal", "position")})
    action_space = spaces.Box(-2, 2, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.position = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        self.steps = 0
        return {"goal": self.goal, "position": self.position}, {}

    def step(self, action):
        self.position = self.position + np.float32(0.2) * action
        self.steps += 1
        reward = -abs(float(self.goal[0] - self.position[0]))
        return {"goal": self.goal, "position": self.position}, reward, False, self.steps == 12, {}


def reach(observation):
    return np.clip(2 * (observation["goal"] - observation["position"]), -2, 2)


def record_reaching(folder="demos", episodes=20):
    gambol.record(reach, Reach, episodes=episodes, frames=False, out=folder, quiet=True)
    return folder


class Still(gymnasium.Env):
    """An env of any spaces, whose observations are random."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = spaces.Box(-1, 2, (2,)) if action_space is None else action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 0.0, True, False, {}
