"""Recording a scene's script, for the planning tests whose data is scripted."""

import numpy as np


def write_scripted_episodes(folder, scene, script, *, episodes, save):
    """`script(scene, seed)` yields each action before the scene takes it, and `save` is one of numpy's savez."""
    folder.mkdir(parents=True)
    for seed in range(episodes):
        steps = [(scene.observe(), action) for action in script(scene, seed)]
        observations = [seen for seen, _ in steps] + [scene.observe()]
        columns = {name: np.stack([seen[name] for seen in observations]) for name in observations[0]}
        save(folder / f"{seed:03}.npz", action=np.float32([action for _, action in steps]), **columns)
