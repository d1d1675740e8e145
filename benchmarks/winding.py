"""A winding maze with one far reward, for the benchmark of sparse rewards."""

import gymnasium as gym
import numpy as np

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
ROWS_PER_CORRIDOR = 4
PATIENCE = 4  # an episode may take this many times the steps of the shortest way


class WindingMaze(gym.Env):
    """Every fourth row is a wall with a gap at alternate ends. The only reward lies in the far corner.

    The observation is the agent's row and column. The shortest way has 48 steps in a maze of 13×13, and 120 in 21×21.
    """

    action_space = gym.spaces.Discrete(len(MOVES))

    def __init__(self, side=13):
        self.observation_space = gym.spaces.Box(0, side - 1, (2,))
        self._is_wall = np.zeros((side, side), bool)
        rows = range(ROWS_PER_CORRIDOR, side - 1, ROWS_PER_CORRIDOR)
        for number, row in enumerate(rows):
            self._is_wall[row] = True
            self._is_wall[row, 0 if number % 2 else -1] = False
        self._last = side - 1
        self._time_limit = PATIENCE * (len(rows) + 2) * self._last

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = (0, 0)
        self._steps = 0
        return np.float32(self._place), {}

    def step(self, action):
        row, column = (
            min(max(at + by, 0), self._last) for at, by in zip(self._place, MOVES[action].tolist(), strict=True)
        )
        if not self._is_wall[row, column]:
            self._place = (row, column)
        self._steps += 1
        has_arrived = self._place == (self._last, self._last)
        is_over = self._steps == self._time_limit
        return np.float32(self._place), float(has_arrived), has_arrived, is_over, {"is_success": has_arrived}
