"""MiniGrid's observation, computed by numba. It is the same array, and makes a step several times cheaper.

Only for tasks in which nothing changes but the cell in front of the agent. Run this file to compare it with MiniGrid.
"""

from typing import Any

import gymnasium
import minigrid  # noqa: F401 (registers its ids)
import numba
import numpy as np

TASKS = ("MiniGrid-DoorKey-8x8-v0", "MiniGrid-KeyCorridorS3R3-v0", "MiniGrid-MultiRoom-N4-S5-v1")
EMPTY, WALL, DOOR = (1, 0, 0), (2, 5, 0), 4
SIDE = 7


@numba.njit
def look(cells: np.ndarray, x: int, y: int, dx: int, dy: int) -> np.ndarray:
    """`cells` has a margin of walls. Light spreads from the agent along each row, and on into the next."""
    view, lit = np.zeros((SIDE, SIDE, 3), np.uint8), np.zeros((SIDE, SIDE), np.bool_)
    lit[SIDE // 2, SIDE - 1] = True
    for row in range(SIDE - 1, -1, -1):
        ahead = SIDE - 1 - row
        for step in (1, -1):
            for column in range(SIDE) if step == 1 else range(SIDE - 1, -1, -1):
                if not lit[column, row]:
                    continue
                aside = column - SIDE // 2
                cell = view[column, row] = cells[SIDE + x + ahead * dx - aside * dy, SIDE + y + ahead * dy + aside * dx]
                is_opaque = cell[0] == WALL[0] or (cell[0] == DOOR and cell[2] != 0)
                if not is_opaque and 0 <= column + step < SIDE:
                    lit[column + step, row] = True
                    if row:
                        lit[column + step, row - 1] = lit[column, row - 1] = True
    return view


def make(task: str) -> gymnasium.Env:
    env = gymnasium.make(task, disable_env_checker=True)
    inner: Any = env.unwrapped
    cells = np.full((inner.width + 2 * SIDE, inner.height + 2 * SIDE, 3), WALL, np.uint8)

    def observe() -> dict[str, Any]:
        (x, y), (dx, dy) = map(int, inner.agent_pos), inner.dir_vec.tolist()
        if inner.step_count == 0:
            cells[SIDE:-SIDE, SIDE:-SIDE] = inner.grid.encode()
        front = inner.grid.get(x + dx, y + dy)
        cells[SIDE + x + dx, SIDE + y + dy] = EMPTY if front is None else front.encode()
        image = look(cells, x, y, dx, dy)
        image[SIDE // 2, SIDE - 1] = EMPTY if inner.carrying is None else inner.carrying.encode()
        return {"image": image, "direction": inner.agent_dir, "mission": inner.mission}

    inner.gen_obs = observe
    return env


def compare(steps: int = 20_000) -> None:
    for task in TASKS:
        envs, generator = (make(task), gymnasium.make(task)), np.random.default_rng(0)
        results = [env.reset(seed=0) for env in envs]
        for action in generator.choice(6, steps, p=[0.15, 0.15, 0.35, 0.1, 0.05, 0.2]):
            np.testing.assert_equal(*results)
            has_ended = any(results[0][2:4])
            results = [env.reset() if has_ended else env.step(action) for env in envs]


if __name__ == "__main__":
    compare()
    print("The observations are MiniGrid's own.")
