"""Tiny envs with known answers, and envs that misbehave. The commands' tests name them as toy_envs.py:NAME."""

import os
import signal
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

UNIT = spaces.Box(-1, 1, (1,), np.float32)


class AnySpaces(gymnasium.Env):
    """Random observations of any space. It insists that each action lies in its space."""

    def __init__(self, observation_space=UNIT, action_space=UNIT, length=5, reward=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.length, self.reward, self.actions = length, reward, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.t += 1
        reward = self.np_random.normal() if self.reward is None else self.reward
        return self.observe(), reward, self.t == self.length, False, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Counter(gymnasium.Env):
    """Observes its step and pays 1 for each. With `in_place` it always returns the same array."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,), np.float32), UNIT

    def __init__(self, length=3, terminates=True, in_place=False):
        self.length, self.terminates, self.in_place = length, terminates, in_place
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        over = bool(self.count[0] == self.length)
        info = {"is_success": bool(action[0] > 0)} if over else {}
        return self.observe(), 1.0, over and self.terminates, over and not self.terminates, info

    def observe(self):
        return self.count if self.in_place else self.count.copy()


class Constant(Counter):
    """Always observes 0, so its value is 1 / (1 − γ) if its time limit is bootstrapped."""

    def observe(self):
        return np.zeros(1, np.float32)


class Match(gymnasium.Env):
    """One step. The best action names the observed side: the index 3 or 4, and the force 1 or 3."""

    observation_space = spaces.Discrete(2, start=7)
    action_space = spaces.Dict(force=spaces.Box(0, 4, (2,), np.float64), side=spaces.Discrete(2, start=3))

    def __init__(self, offset=0.0):
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.side + 7, {}

    def step(self, action):
        reward = (action["side"] == self.side + 3) - np.abs(action["force"] - (1 + 2 * self.side)).mean()
        return 7, reward + self.offset, True, False, {}


class Walk(gymnasium.Env):
    """A noisy point to steer to 0. At its `at`-th step in all, it commits the `fault`."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = spaces.Dict(position=spaces.Box(-np.inf, np.inf, (2,), np.float64))
    action_space = spaces.Box(-2, 2, (2,), np.float32)

    def __init__(self, fault=None, at=0, render_mode=None, chatty=False):
        self.fault, self.at, self.render_mode, self.total = fault, at, render_mode, 0
        if chatty:
            os.write(1, b"a simulator's banner\n")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t, self.length = self.np_random.normal(size=2), 0, self.np_random.integers(10, 40)
        return {"position": self.position.copy()}, {}

    def step(self, action):
        self.t, self.total = self.t + 1, self.total + 1
        fault = self.fault if self.total == self.at else None
        noise = np.random.default_rng() if self.fault == "unseeded" else self.np_random
        self.position += 0.1 * action + 0.01 * noise.normal(size=2)
        if fault == "raise":
            raise ZeroDivisionError("the motor burnt out")
        if fault == "exit":
            os._exit(7)
        if fault in ("SIGINT", "SIGTERM", "SIGKILL") and not os.path.exists("signalled"):
            os.mkdir("signalled")
            os.kill(os.getpid(), signal.Signals[fault])
        position = np.array([0, np.nan]) if fault == "nan" else np.zeros(3) if fault == "shape" else self.position
        reward = np.inf if fault == "inf" else -np.abs(self.position).sum()
        near = bool(np.abs(self.position).max() < 0.1)
        return {"position": position.copy()}, reward, near, bool(self.t == self.length), {"success": near}

    def render(self):
        if self.fault == "render" and self.t > 2:
            raise RuntimeError("the camera fell off")
        return np.full((33, 47, 3), 5 * self.t, np.uint8)


class OldGym(Counter):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, factor, offset=0):
        super().__init__(env)
        self.factor, self.offset = factor, offset

    def reward(self, reward):
        return self.factor * reward + self.offset


class Recall(gymnasium.Env):
    """Shows a side at its first step only, and pays for naming it at its last."""

    observation_space, action_space = spaces.Box(-1, 1, (1,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.t = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.side - 1]), {}

    def step(self, action):
        self.t += 1
        return np.float32([0]), float(self.t == 4 and action == self.side), self.t == 4, False, {}


class Lamp(Recall):
    """One step. The side shows only in the rendered frame."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        return 0 * super().reset(seed=seed)[0], {}

    def step(self, action):
        return np.float32([0]), float(action == self.side), True, False, {}

    def render(self):
        frame = np.zeros((30, 50, 3), np.uint8)
        frame[10:20, 5 + 30 * self.side : 15 + 30 * self.side, 0] = 255
        return frame


class Logged(gymnasium.Env):
    """Keeps each episode's actions in `episodes`, observes its step, and pays that. Episodes vary in length."""

    metadata: ClassVar = {"render_modes": []}
    observation_space = spaces.Box(0, np.inf, (1,), np.float32)
    action_space = spaces.Box(np.float32([-2, 1000]), np.float32([2, 1001]))

    def __init__(self, episodes=None):
        self.episodes = [] if episodes is None else episodes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        self.episodes.append(self.actions)
        self.length = int(self.np_random.integers(4, 15))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.actions.append(action)
        t = len(self.actions)
        return np.float32([t]), float(t), False, t == self.length, {"is_success": t % 2 == 0}


class Doors(gymnasium.Env):
    """Each step locks random doors, and trying one raises an error. A door pays its number.

    The mask is offered `by` "method" or "info". It shows nowhere in the observation.
    """

    observation_space = UNIT

    def __init__(self, counts=(5,), by="method", length=7):
        self.counts = counts
        self.by = by
        self.length = length
        self.action_space = spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts)
        if by == "method":
            self.action_masks = lambda: np.concatenate(self.open)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        doors = np.ravel(action)
        if not all(is_open[door] for is_open, door in zip(self.open, doors, strict=True)):
            raise ValueError(f"{action} is locked")
        self.t += 1
        observation, info = self.observe()
        return observation, float(doors.sum()), self.t == self.length, False, info

    def observe(self):
        self.open = [self.np_random.random(count) < 0.4 for count in self.counts]
        for is_open in self.open:
            is_open[self.np_random.integers(len(is_open))] = True
            is_open &= self.t < self.length  # As in a board game, nothing is legal at the end.
        masks = tuple(is_open.astype(np.int8) for is_open in self.open)
        info = {"action_mask": masks[0] if len(masks) == 1 else masks} if self.by == "info" else {}
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), info
