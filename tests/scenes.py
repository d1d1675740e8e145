"""Rendered scenes whose masks and motions are known, and caches of plain shapes."""

import numpy as np
import torch
from PIL import Image

from gambol.objects import ObjectCache


def mottle(random, size, cells, low=60, high=180):
    coarse = random.integers(low, high, (cells, cells, 3), np.uint8)
    return np.float32(Image.fromarray(coarse).resize(size[::-1], Image.BICUBIC))


def scene(seed, size=(96, 128), frames=24, things=2, noise=2.0, exposure=0.0, shadows=False):
    """Striped ellipses, each in its own lane of a mottled floor. Gives frames, labels, and each thing's (dx, dy)."""
    random, (ys, xs) = np.random.default_rng(seed), np.mgrid[: size[0], : size[1]]
    film, labels = np.repeat(mottle(random, size, 12)[None], frames, 0), np.zeros((frames, *size), np.uint8)
    lane, motions = size[0] / things, []
    for thing in range(things):
        radii, colour = random.uniform(0.14, 0.22, 2) * lane, random.permutation([245, 15, random.choice([15, 245])])
        motion = (
            random.uniform(0.4, 0.7) * size[1] / frames * random.choice([-1, 1]),
            random.uniform(-0.3, 0.3) * lane / frames,
        )
        motions.append(motion)
        for time in range(frames):
            dx, dy = np.multiply(motion, time - frames / 2)
            x, y = xs - size[1] / 2 - dx, ys - lane * (thing + 0.5) - dy
            cover, shade = (
                ((1 - np.hypot(x / radii[0] - shift, y / radii[1] - shift)) * radii.min() + 0.5).clip(0, 1)[..., None]
                for shift in (0, 0.6)
            )
            surface = colour * (0.9 + 0.1 * np.sin(x / 2) * np.cos(y / 2))[..., None]
            film[time] = cover * surface + (1 - cover) * film[time] * (1 - 0.45 * shadows * shade)
            labels[time][cover[..., 0] > 0.5] = thing + 1
    film *= 1 + exposure * np.sin(np.arange(frames))[:, None, None, None]
    return (film + random.normal(0, noise, film.shape)).clip(0, 255).astype(np.uint8), labels, np.array(motions)


def compare(cache, labels, motions):
    """Each object's IoU with the true mask that fits it best, and its motion's error in pixels."""
    found, truths = (
        cache.sample(len(cache), augment=False),
        labels[:, None] == 1 + np.arange(len(motions))[:, None, None],
    )
    ious, errors = [], []
    for mask, motion in zip(found.masks[:, 0].numpy() > 0.5, found.motions.numpy(), strict=True):
        shared = truths[..., mask].sum(axis=-1)
        fits = shared / (truths.sum(axis=(2, 3)) + mask.sum() - shared)
        ious.append(fits.max())
        errors.append(np.linalg.norm(motion - motions[fits.argmax() % len(motions)]))
    return np.array(ious), np.array(errors)


def boxes(numbers, size=(12, 16)):
    """A batch to push. Object n has the red n / 255, the motion (n + 1, 2), and lies left of the middle."""
    masks, images = torch.zeros(len(numbers), 1, *size), torch.zeros(len(numbers), 3, *size)
    masks[..., 2:7, 1:5] = 1
    images[:, 0], images[:, 1] = torch.tensor(numbers).view(-1, 1, 1) / 255, torch.arange(size[1]) * 8 % 256 / 255
    return masks, images, torch.tensor([[number + 1.0, 2.0] for number in numbers]).view(-1, 2)


def numbers_of(drawn):
    return (255 * (drawn.masks * drawn.images)[:, 0].amax(dim=(1, 2))).round().long().tolist()


def cache_of(numbers=(255, 250, 245, 240), **options):
    (cache := ObjectCache(len(numbers), seed=0, **options)).push(*boxes(list(numbers)))
    return cache


def swinging(seed, width, swing, size=(96, 128), frames=24, noise=2.0, banded=False, shadow=False):
    """A bar `width` pixels wide that swings about its lower end, so that its tip moves `swing` pixels to each side.

    A wide bar with a short swing is a slow arm, which never uncovers the floor behind it. Gives frames and masks.
    """
    random, (ys, xs) = np.random.default_rng(seed), np.mgrid[: size[0], : size[1]]
    floor, colour = mottle(random, size, 12), random.permutation([245, 15, random.choice([15, 245])])
    length, lean = 0.7 * size[0], random.uniform(-0.3, 0.3)

    def bar(angle, offset=0):
        x, y = xs - size[1] / 2 - offset, 0.9 * size[0] - ys
        along, across = x * np.sin(angle) + y * np.cos(angle), x * np.cos(angle) - y * np.sin(angle)
        depth = np.minimum(width / 2 - np.abs(across), length / 2 - np.abs(along - length / 2))
        return (depth + 0.5).clip(0, 1)[..., None], across[..., None]

    film, masks = [], []
    for time in range(frames):
        angle = lean + swing / length * np.sin(2 * np.pi * time / (frames if swing > width else frames / 2))
        cover, across = bar(angle)
        surface = np.where(banded & (np.abs(across) < width / 8), 255 - colour, colour)
        ground = floor * (1 - 0.45 * shadow * bar(angle, offset=8)[0])
        film.append(cover * surface + (1 - cover) * ground + random.normal(0, noise, floor.shape))
        masks.append(cover[..., 0] > 0.5)
    return np.clip(film, 0, 255).astype(np.uint8), np.array(masks)


def best_ious(cache, masks):
    """Each object's IoU with the true mask that fits it best."""
    return compare(cache, masks, np.zeros((1, 2)))[0] if len(cache) else np.zeros(0)
