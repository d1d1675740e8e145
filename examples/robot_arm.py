"""A robot with latency, wrapped as an env: an arm of two joints that must move to a pose and hold it.

gambol train examples/robot_arm.py:make_env --preset robot
python examples/robot_arm.py data/arm --episodes 10      # records demonstrations of a PD controller

`ArmDriver` stands in for a vendor's driver. To train a real arm, replace it and keep `ArmEnv`.
"""

import argparse
import fcntl
import time
from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

JOINTS = 2
RATE = 50  # control steps a second
PERIOD = 1 / RATE
MAX_SPEED = 3.0  # rad/s
JOINT_LIMIT = 2.0  # rad, where a joint meets its end stop
WORKSPACE = 0.8  # rad; each joint's start and goal lie within ± this
TOLERANCE = 0.05  # rad; an episode succeeds if it ends this near to the goal
EPISODE_STEPS = 100

LATENCY_STEPS = 3  # A command takes 60 ms to reach the servos.
SERVO_LAG = 0.08  # s, the time constant with which a joint's speed follows its command
ENCODER_NOISE = 0.003  # rad


class ArmDriver:
    """Simulated hardware: velocity servos behind a slow bus, and noisy encoders.

    Args:
        real_time: Keep to the wall clock. The arm then moves on with its last command while the next one is late.
        port: A file that stands for the serial port, which only one driver can hold open.
    """

    def __init__(self, *, real_time: bool, port: str | None) -> None:
        self._real_time = real_time
        self._port = None if port is None else open(port, "a")  # noqa: SIM115
        if self._port is not None:
            try:
                fcntl.flock(self._port, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._port.close()
                raise OSError(f"the arm's port {port} is busy") from None
        self.move_to(np.zeros(JOINTS))

    def move_to(self, angles: np.ndarray) -> None:
        """Bring the arm to rest in a pose."""
        self._angles = angles
        self._speeds = np.zeros(JOINTS)
        self._command = np.zeros(JOINTS)
        self._bus = deque([self._command] * LATENCY_STEPS)
        self._next_tick = time.monotonic() + PERIOD

    def read_encoders(self, generator: np.random.Generator) -> np.ndarray:
        return self._angles + generator.normal(scale=ENCODER_NOISE, size=JOINTS)

    def send_speeds(self, speeds: np.ndarray) -> int:
        """Send a command, and wait for the tick that takes it. Returns how many ticks passed without a new command."""
        missed = 0
        if self._real_time:
            while time.monotonic() > self._next_tick:
                self._tick()
                missed += 1
            time.sleep(max(0.0, self._next_tick - time.monotonic()))
        self._command = np.clip(speeds, -MAX_SPEED, MAX_SPEED)
        self._tick()
        return missed

    def close(self) -> None:
        if self._port is not None:
            self._port.close()

    def _tick(self) -> None:
        self._bus.append(self._command)
        self._speeds = self._speeds + (self._bus.popleft() - self._speeds) * (1 - np.exp(-PERIOD / SERVO_LAG))
        self._angles = np.clip(self._angles + PERIOD * self._speeds, -JOINT_LIMIT, JOINT_LIMIT)
        self._next_tick += PERIOD


class ArmEnv(gymnasium.Env):
    """Observes the joints' angles, their speeds and the goal's angles. An action is each joint's speed in rad/s.

    All that it knows of the arm comes from the encoders: the speeds, the reward and the success too.
    """

    metadata = {"render_fps": RATE}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (3 * JOINTS,), np.float32)
    action_space = spaces.Box(-MAX_SPEED, MAX_SPEED, (JOINTS,), np.float32)

    def __init__(self, driver: ArmDriver) -> None:
        self._driver = driver

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._driver.move_to(self.np_random.uniform(-WORKSPACE, WORKSPACE, JOINTS))
        self._goal = self.np_random.uniform(-WORKSPACE, WORKSPACE, JOINTS)
        self._angles = self._driver.read_encoders(self.np_random)
        return self._observation(speeds=np.zeros(JOINTS)), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        missed = self._driver.send_speeds(action)
        angles = self._driver.read_encoders(self.np_random)
        speeds = (angles - self._angles) / ((1 + missed) * PERIOD)
        self._angles = angles
        distance = float(np.linalg.norm(self._goal - angles))
        info = {"is_success": distance < TOLERANCE, "distance": distance, "missed_ticks": missed}
        return self._observation(speeds), -distance, False, False, info

    def close(self) -> None:
        self._driver.close()

    def _observation(self, speeds: np.ndarray) -> np.ndarray:
        return np.concatenate([self._angles, speeds, self._goal], dtype=np.float32)


def make_env(*, real_time: bool = False, port: str | None = None) -> gymnasium.Env:
    driver = ArmDriver(real_time=real_time, port=port)
    return gymnasium.wrappers.TimeLimit(ArmEnv(driver), max_episode_steps=EPISODE_STEPS)


class PDController:
    """A function from an observation to an action, which changes by at most `max_change` of its range in a step.

    The default gains gave the best return in a grid search under a `max_change` of 0.1.
    """

    def __init__(self, *, stiffness: float = 10.0, damping: float = 0.7, max_change: float = 0.1) -> None:
        self._stiffness = stiffness
        self._damping = damping
        self._largest_step = max_change * 2 * MAX_SPEED
        self._goal = np.full(JOINTS, np.nan)
        self._command = np.zeros(JOINTS)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        angles, speeds, goal = np.split(observation, 3)
        if not np.array_equal(goal, self._goal):  # Each episode has a new goal, and begins at rest.
            self._goal = goal
            self._command = np.zeros(JOINTS)
        wanted = np.clip(self._stiffness * (goal - angles) - self._damping * speeds, -MAX_SPEED, MAX_SPEED)
        self._command = np.clip(wanted, self._command - self._largest_step, self._command + self._largest_step)
        return self._command.astype(np.float32)


if __name__ == "__main__":
    import gambol

    parser = argparse.ArgumentParser(description="Record demonstrations of the PD controller.")
    parser.add_argument("out", help="a new folder for the episodes")
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    results = gambol.record(
        PDController(), make_env, episodes=flags.episodes, seed=flags.seed, frames=False, out=flags.out
    )
    print(f"return: {results['return_mean']:.1f}, success rate: {results['success_rate']:.0%}")
