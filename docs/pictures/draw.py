"""Draws the manual's moving picture: `python docs/pictures/draw.py PLANS.gif`, with the film of `make demo-world`."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageSequence

from gambol.explore import make_noise

SIDE = 256
LABEL_HEIGHT = 26
FRAMES = 120
LINK = 58  # pixels
SPEED = 0.07  # radians a step, at an action of 1
TRAIL = 60
NOISES = {"White noise": ("WHITE", "#d1610a"), "Smooth noise": ("PERLIN_0.05", "#1f6feb")}


def arm_frames(noise_name, colour):
    """An arm with two joints, whose speeds are the noise. Its trail is above, and one joint's command below."""
    noise = make_noise(noise_name, shape=(1, 2), seed=0)
    actions = np.array([noise.sample()[0].numpy() for _ in range(FRAMES)])
    angles = np.cumsum(np.cumsum(SPEED * actions, axis=0) + np.array([-1.0, 1.2]), axis=1)
    links = LINK * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    base = np.array([SIDE / 2, 0.42 * SIDE])
    joints = 2 * np.concatenate([np.tile(base, (FRAMES, 1, 1)), base + 0.85 * links.cumsum(axis=1)], axis=1)
    trace = 2 * np.column_stack([np.linspace(8, SIDE - 8, FRAMES), 0.9 * SIDE - 8 * actions[:, 0]])
    for step in range(FRAMES):
        picture = Image.new("RGB", (2 * SIDE, 2 * SIDE), "white")
        pen = ImageDraw.Draw(picture)
        pen.line(joints[max(0, step - TRAIL) : step + 1, 2].ravel().tolist(), fill=colour, width=3)
        pen.line(joints[step].ravel().tolist(), fill="slategrey", width=14, joint="curve")
        pen.line(trace[: step + 1].ravel().tolist(), fill=colour, width=3)
        yield picture.reduce(2)


if __name__ == "__main__":
    panels = {title: list(arm_frames(*noise)) for title, noise in NOISES.items()}
    with Image.open(sys.argv[1]) as film:
        panels["Planning from pixels"] = [frame.convert("RGB") for frame in ImageSequence.Iterator(film)]
    frames = []
    for step in range(FRAMES):
        frame = Image.new("RGB", (SIDE * len(panels), SIDE + LABEL_HEIGHT), "white")
        for column, (title, pictures) in enumerate(panels.items()):
            frame.paste(pictures[step], (column * SIDE, LABEL_HEIGHT))
            ImageDraw.Draw(frame).text(((column + 0.5) * SIDE, 6), title, fill="#1f2937", anchor="ma", font_size=16)
        frames.append(frame)
    palette = frames[-1].quantize(32)
    first, *others = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(Path(__file__).with_name("gambol.gif"), save_all=True, append_images=others, duration=70, loop=0)
