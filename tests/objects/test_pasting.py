import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from scenes import cache_of
from scipy import ndimage
from toy_envs import AnySpaces

from gambol.errors import InputError
from gambol.objects import Drawn, ObjectCache, PasteObjects, paste_clip, paste_pair


def squares(corners, motions, side=8):
    """With colours that are linear in the place, which bilinear shifts leave exact."""
    masks, images = torch.zeros(len(corners), 1, 24, 32), torch.zeros(len(corners), 3, 24, 32)
    for at, (x, y) in enumerate(corners):
        masks[at, 0, y : y + side, x : x + side] = 1
        images[at, 0], images[at, 1], images[at, 2] = torch.arange(32) / 32, torch.arange(24)[:, None] / 24, at / 3
    return Drawn(masks, images, torch.tensor(motions, dtype=torch.float32))


def frames(seed=0, *batch):
    return torch.rand(2, *batch, 3, 24, 32, generator=torch.Generator().manual_seed(seed))


@given(
    st.lists(st.tuples(st.integers(0, 24), st.integers(0, 16)), min_size=3, max_size=3),
    st.lists(st.tuples(st.floats(-5, 5), st.floats(-5, 5)), min_size=3, max_size=3),
    st.booleans(),
)
def test_warping_the_second_frame_by_the_flow_gives_the_first_inside_the_objects(corners, motions, is_whole):
    pair = paste_pair(*frames(), squares(corners, np.round(motions, 0 if is_whole else 2)))
    places = np.mgrid[:24, :32] + pair.flow.flip(0).numpy()
    warped = np.stack(
        [ndimage.map_coordinates(plane, places, order=1, mode="nearest") for plane in pair.second.numpy()]
    )
    seen = (pair.objects & ~pair.occluded)[0].numpy()
    # A shift by part of a pixel blends an object's rim with what lies around it.
    for layer in range(3):
        inside = seen & (pair.first[2] == layer / 3).numpy()
        inside = inside if is_whole else ndimage.binary_erosion(inside, np.ones((5, 5)))
        np.testing.assert_allclose(warped[:, inside], pair.first.numpy()[:, inside], atol=1e-4)


def test_the_labels_of_one_square_on_a_moving_scene():
    flow, valid = torch.tensor([1.0, 0]).view(2, 1, 1).expand(2, 24, 32), torch.zeros(1, 24, 32, dtype=torch.bool)
    valid[:, :, 20:] = True
    objects = squares([(4, 6)], [(5, 0)])
    pair, under = paste_pair(*frames(), objects, flow, valid), objects.masks[0].bool()
    occluded = torch.zeros_like(valid)
    occluded[0, 6:14, 12:16] = occluded[0, :, 31] = True
    assert torch.equal(pair.occluded, occluded)
    assert torch.equal(pair.valid, valid | under)
    assert torch.equal(pair.flow[:1], torch.where(under, 5.0, 1.0))
    assert torch.equal(pair.first[:, ~under[0]], frames()[0][:, ~under[0]])
    assert torch.equal(paste_pair(*frames(), objects).valid, under)


def test_a_batch_shares_out_the_objects():
    objects, (first, second) = (
        squares([(0, 0), (9, 9), (5, 3), (20, 2)], [(1, 2), (3, 0.5), (-2, 1), (0, 4)]),
        frames(0, 2),
    )
    alone = paste_pair(first[1], second[1], Drawn(*(part[2:] for part in objects)))
    torch.testing.assert_close(tuple(part[1] for part in paste_pair(first, second, objects)), tuple(alone))
    with pytest.raises(InputError, match="until the cache is ready"):
        paste_pair(first, second, ObjectCache().sample(3))


@pytest.mark.parametrize("seed", range(5))
def test_on_a_clip_an_object_glides_in_small_steps_and_the_masks_say_where(seed):
    clip = np.full((60, 40, 50, 3), 9, np.uint8)
    pasted, masks = paste_clip(clip, cache_of(), count=1, seed=seed)
    assert (clip == 9).all()
    assert np.array_equal(masks, (pasted != 9).any(axis=3))
    steps = np.linalg.norm(np.diff([ndimage.center_of_mass(mask) for mask in masks], axis=0), axis=1)
    assert 1 < np.median(steps) <= steps.max() < 6.5
    floats, _ = paste_clip(torch.from_numpy(clip).permute(0, 3, 1, 2) / 255, cache_of(), count=1, seed=seed)
    np.testing.assert_allclose(255 * floats.permute(0, 2, 3, 1), pasted, atol=0.51)


def test_recolouring_moves_an_object_far_from_its_colour():
    clip = np.zeros((1, 40, 40, 3), np.uint8)
    for seed in range(10):
        (own, masks), (other, same) = (paste_clip(clip, cache_of(), 1, recolor=on, seed=seed) for on in (False, True))
        assert np.array_equal(masks, same)
        assert np.abs(own[masks].mean(axis=0) - other[masks].mean(axis=0)).sum() > 100


IMAGE, STILL = spaces.Box(0, 255, (20, 24, 3), np.uint8), np.zeros(1, np.float32)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "space",
    [
        IMAGE,
        spaces.Box(0, 255, (3, 20, 24), np.uint8),
        spaces.Box(0, 255, (20, 24), np.int32),
        spaces.Box(-1, 1, (20, 24, 4), np.float32),
        spaces.Box(0, 1, (4, 20, 24), np.float16),
        spaces.Box(0, 255, (2, 20, 24, 3), np.uint8),
        spaces.Dict(a=IMAGE, b=spaces.Tuple([IMAGE, spaces.Discrete(3)])),
    ],
    ids=str,
)
def test_the_wrapper_passes_the_checker_and_changes_only_part_of_the_images(space):
    check_env(env := PasteObjects(AnySpaces(space), cache_of()), skip_render_check=True)
    plain = AnySpaces(space)
    pairs = [(env.reset(seed=1), plain.reset(seed=1)), *((env.step(STILL), plain.step(STILL)) for _ in range(3))]
    for (seen, *rest), (clean, *true_rest) in pairs:
        assert rest == true_rest
        assert seen in space
        assert 0.02 < (spaces.flatten(space, seen) != spaces.flatten(space, clean)).mean() < 0.5


def test_pasting_over_a_stack_is_stacking_pasted_frames():
    def stacked(env):
        return gymnasium.wrappers.FrameStackObservation(env, 3)

    envs = stacked(PasteObjects(AnySpaces(IMAGE), cache_of())), PasteObjects(stacked(AnySpaces(IMAGE)), cache_of())
    assert np.array_equal(*(env.reset(seed=3)[0] for env in envs))
    for _ in range(4):
        assert np.array_equal(*(env.step(STILL)[0] for env in envs))


def test_the_wrapper_refuses_vectors_and_a_cache_that_is_not_ready():
    with pytest.raises(InputError, match="--pixels"):
        PasteObjects(AnySpaces(), cache_of())
    with pytest.raises(InputError, match="ready at 500"):
        PasteObjects(AnySpaces(IMAGE), ObjectCache())
