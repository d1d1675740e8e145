import os
import pickle
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from formats import frames_of, write_npz
from hypothesis import given
from hypothesis import strategies as st
from numbered import read_numbers
from scipy import stats

from gambol.episodes import Clips, open_episodes
from gambol.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")


def first_numbers(clips):
    return read_numbers(clips.take(range(len(clips))).frames["image"][:, 0]).tolist()


def test_every_clip_is_equally_likely_and_short_episodes_are_counted(notices):
    clips = open_episodes(write_npz(Path("data")), size=8).clips(6, quiet=True)
    assert first_numbers(clips) == [21, 22, 23, 24, 41, 42]
    assert notices() == ["Skipped 1 of 3 episodes, for being shorter than a clip of 6 frames."]
    drawn = clips.sample(3000, np.random.default_rng(0)).states[:, 0, 0]
    assert stats.chisquare(np.unique(drawn, return_counts=True)[1]).pvalue > 0.01
    with pytest.raises(InputError, match=r"longest episode .* has 9"):
        open_episodes("data").clips(10)


def test_the_cache_is_built_once_and_again_when_the_source_changes(capsys, own_cache):
    def cached(**options):
        numbers = first_numbers(open_episodes("data", **options).clips(5))
        return numbers[0], "Caching data" in capsys.readouterr().err

    path = write_npz(Path("data"), save=np.savez) / "episode 9.npz"
    assert [cached(), cached(), cached(size=16), cached()] == [(1, True), (1, False), (1, True), (1, False)]
    held, before = open_episodes("data").clips(5), path.stat()
    np.savez(path, **dict(np.load(path)) | {"image": frames_of(2)[:5]})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [cached(), cached()] == [(41, True), (41, False)]
    assert first_numbers(held)[0] == 1
    for file in own_cache.glob("episodes/*/camera0"):
        os.truncate(file, 100)
    assert cached() == (41, True)


def test_a_failed_build_leaves_no_cache(own_cache):
    np.savez(
        write_npz(Path("data")) / "z.npz", image=frames_of(0), action=np.full((4, 2), np.inf), state=np.ones((5, 1))
    )
    with pytest.raises(InputError, match="inf"):
        open_episodes("data").clips(2, quiet=True)
    assert not list(own_cache.glob("episodes/*/[!.]*"))


def test_clips_can_be_sent_to_a_loaders_processes():
    clips = open_episodes(write_npz(Path("data"))).clips(5, quiet=True)
    assert first_numbers(pickle.loads(pickle.dumps(clips))) == first_numbers(clips)


@given(
    st.lists(st.integers(40, 400), min_size=1, max_size=12), st.integers(1, 5), st.floats(0.01, 0.6), st.integers(0, 9)
)
def test_held_out_frames_are_apart_from_the_rest(lengths, length, share, seed):
    cache = SimpleNamespace(digests=np.array(lengths))
    clips = Clips(cache, np.array([(episode, 0, frames) for episode, frames in enumerate(lengths)]), length)
    kept, held = clips.split(share, seed)
    assert len(kept) > 0
    assert len(held) > 0
    np.testing.assert_array_equal(clips.split(share, seed)[1].spans, held.spans)
    if len(lengths) > 1:
        assert sorted([*kept.spans[:, 0], *held.spans[:, 0]]) == list(range(len(lengths)))
    else:
        assert held.spans[0, 1] - kept.spans[0, 2] >= length
        assert held.spans[0, 2] == lengths[0]


def test_one_short_episode_cannot_be_split():
    with pytest.raises(InputError, match="too short"):
        Clips(None, np.array([(0, 0, 20)]), 7).split()


def test_memory_does_not_grow_with_an_episodes_length():
    peaks = []
    for length in (10, 200, 2000):
        np.savez_compressed(f"{length}.npz", image=np.zeros((length, 64, 64, 3), np.uint8))
        tracemalloc.start()
        open_episodes(f"{length}.npz").clips(8, quiet=True).sample(16, np.random.default_rng(0))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
