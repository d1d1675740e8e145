"""The comparisons behind the world models' defaults. Each part adds to results/world_choices.json.

loss     control models with the motion loss and with the global one, on a small object before a busy background
tuning   a video model of that scene, tuned by GRPO and by the gradient, on each of the two rewards
guided   on PushT, a video model whose transformer is told the next points of planning.py's `pusht` model

Budgets count CPU time on one thread, and data and models are kept, as in planning.py.
"""

from functools import partial

import clutter_tasks
import harness
import numpy as np
import pusht_tasks
import torch
from planning import ONE_THREAD, TASKS, data, main, success, trained

import gambol
from gambol.world.inputs import read_actions, read_context
from gambol.world.objective import to_pixel_places
from gambol.world.sampling import GREEDY

MINUTES = 3  # for each model that is compared
TUNING_MINUTES = 1
VIDEO_TASKS = 20  # a video model plans slowly
CLIP = 7  # two frames of context, and five to predict

keep = partial(harness.keep, "world_choices")


def on_clutter(world, *, tasks):
    return {"puck error": clutter_tasks.puck_error(world)} | success(world, clutter_tasks, count=tasks)


def losses(work, seed):
    """Control models that see only the camera, and differ only in the loss of their points."""
    for loss in ("motion", "global"):
        run = work / f"clutter-{loss}-{seed}"
        world = trained(run, data("clutter", work), loss=loss, minutes=MINUTES, seed=seed)
        keep(f"loss {loss}, seed {seed}", on_clutter(world, tasks=TASKS))


def tunings(work, seed):
    """One video model, tuned by each method on each reward."""
    run = work / f"clutter-video-{seed}"
    world = trained(run, data("clutter", work), kind="video", minutes=MINUTES, seed=seed)
    keep(f"tuning none, seed {seed}", on_clutter(world, tasks=VIDEO_TASKS))
    for method in ("grpo", "gradient"):
        for reward in ("motion", "global"):
            budget = {"minutes": TUNING_MINUTES, "validations": 1, "clips": 48}
            tuned = gambol.tune_world(run, method=method, reward=reward, seed=seed, **budget | ONE_THREAD)
            keep(f"tuning {method} {reward}, seed {seed}", on_clutter(tuned, tasks=VIDEO_TASKS))


def predicted_points(control, clip):
    """The points of a clip's frames after its first: the context's own, and then those that the dynamics predict."""
    network = control.network
    context, _ = read_context(network, clip["image"][:2], clip["agent"][:2])
    actions = read_actions(network, clip["action"][1:], None, clips=1, is_batch=False)
    with torch.no_grad():
        latents = network.imagine(context, actions, GREEDY).codes[0]
    return np.concatenate(
        [control.points(clip["image"][1:2]), to_pixel_places(network.points_of(latents), network.layout)]
    )


def held_out_clips():
    for episode in pusht_tasks.replays(held_out=True, passes=1):
        for start in range(0, len(episode["action"]) - CLIP + 2, 2):
            yield {name: rows[start : start + CLIP - (name == "action")] for name, rows in episode.items()}


def written(folder, episodes):
    if not folder.exists():
        folder.mkdir()
        for number, episode in enumerate(episodes):
            np.savez(folder / f"{number:04}.npz", **episode)
    return folder


def guided(work, seed):
    """The guided model's actions are the next frame's points: true ones in training, and later predicted ones."""
    control = gambol.load(work / f"pusht-{seed}")
    episodes = data("pusht", work)

    def with_points(episode, points):
        return {"image": episode["image"], "action": points.reshape(len(points), -1)}

    files = map(np.load, sorted(episodes.glob("*.npz")))
    pointed = written(work / f"guided-data-{seed}", (with_points(e, control.points(e["image"][1:])) for e in files))
    clips = written(work / "pusht-clips", held_out_clips())
    pointed_clips = written(
        work / f"guided-clips-{seed}", (with_points(c, predicted_points(control, c)) for c in held_out_clips())
    )
    video = {"kind": "video", "minutes": MINUTES, "seed": seed}
    models = {
        "control": (control, clips),
        "video": (trained(work / f"pusht-video-{seed}", episodes, state=["agent"], **video), clips),
        "guided": (trained(work / f"pusht-guided-{seed}", pointed, **video), pointed_clips),
    }
    errors = {}
    for name, (world, own_clips) in models.items():
        rows = gambol.evaluate_world(world, own_clips, **ONE_THREAD)
        errors[name] = round(rows["model"]["roi_mae"] / rows["repeat_last"]["roi_mae"], 3)
    keep(f"guided, seed {seed}", errors)


if __name__ == "__main__":
    main(__doc__, {"loss": losses, "tuning": tunings, "guided": guided})
