"""Writes the LeRobot samples with LeRobot's own writer: 0.3.3 for v2.1, and 0.4.4 for v3.0.

LeRobot does not install beside gambol's torch, so run this where it does: python write_lerobot.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset

sys.path.append(str(Path(__file__).parent.parent))
from numbered import LENGTHS, SIDE, numbered_frame, numbers_of

PICTURE = {"shape": (SIDE, SIDE, 3), "names": ["height", "width", "channels"]}
FEATURES = {
    "observation.images.top": {"dtype": "video", **PICTURE},
    "observation.images.wrist": {"dtype": "image", **PICTURE},
    "observation.state": {"dtype": "float32", "shape": (1,), "names": None},
    "action": {"dtype": "float32", "shape": (2,), "names": None},
}

if __name__ == "__main__":
    data = LeRobotDataset.create("gambol/numbered", 30, FEATURES, root=sys.argv[1], video_backend="pyav")
    for episode in range(len(LENGTHS)):
        for number in numbers_of(episode):
            row = {
                "observation.images.top": numbered_frame(number),
                "observation.images.wrist": numbered_frame(number + 100),
                "observation.state": np.float32([number]),
                "action": np.float32([number, number + 1]),
            }
            data.add_frame(row, "count") if CODEBASE_VERSION == "v2.1" else data.add_frame(row | {"task": "count"})
        data.save_episode()
    if CODEBASE_VERSION != "v2.1":
        data.finalize()
