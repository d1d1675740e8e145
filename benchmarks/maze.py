"""Draw where each agent of sparse.py went in the maze, in its first 80,000 steps, as docs/pictures/maze.png."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from harness import QUIET
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from sparse import MAZE, ROWS, options

import gambol


class Tracks(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, ended: list[np.ndarray]) -> None:
        super().__init__(env)
        self.ended, self.track = ended, []

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.track.append(result[0]["achieved_goal"])
        if result[2] or result[3]:
            self.ended.append(np.array(self.track))
            self.track = []
        return result


def episodes_of(signals: str) -> list[np.ndarray]:
    ended: list[np.ndarray] = []
    gambol.train(MAZE, wrappers=[lambda env: Tracks(env, ended)], **QUIET | options(MAZE, signals) | {"steps": 80_000})
    return ended


if __name__ == "__main__":
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    for signals, (above, below) in zip(ROWS, figure.subplots(2, len(ROWS)).T, strict=True):
        episodes = episodes_of(signals)
        walls = np.array(gymnasium.spec(MAZE).kwargs["maze_map"]) == 1
        for axes in (above, below):
            axes.imshow(np.ma.masked_equal(walls, 0), cmap="Greys", vmin=0, vmax=4, extent=(-4, 4, -4, 4))
            axes.set(xticks=[], yticks=[])
        *_, heat = above.hist2d(*np.concatenate(episodes).T, bins=64, range=[(-4, 4)] * 2, norm=LogNorm(1, 1000))
        whole = [track for track in episodes if len(track) == max(map(len, episodes))][-10:]
        for track in whole[-5:]:
            below.plot(*track.T, linewidth=1.2, marker="o", markevery=[0], markersize=4)
        cells = np.mean([len(np.unique(np.floor(track), axis=0)) for track in whole])
        above.set_title(signals)
        below.set_xlabel(f"{cells:.1f} cells an episode")
    figure.axes[0].set_ylabel("all steps")
    figure.axes[len(ROWS)].set_ylabel("last episodes without the goal")
    figure.colorbar(heat, ax=figure.axes, shrink=0.5, label="visits")
    figure.savefig(Path(__file__).parent.parent / "docs/pictures/maze.png", dpi=80)
