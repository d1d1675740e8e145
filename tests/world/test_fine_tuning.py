"""`world train --init` on other data: the ranges widen, and what the model has learnt is never held out."""

import shutil
from pathlib import Path

import numpy as np
import puck
import pytest
from gymnasium import spaces

import gambol
from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.world.actions import ActionFeatures
from gambol.world.splits import LearntEpisodes, split_clips

CONTEXT = np.stack([puck.draw((8, 9)), puck.draw((10, 9))])
UNCHANGED = {"steps": 1, "tokenizer_share": 0, "learning_rate": 1e-9}


def uniform(bound):
    return lambda random, rows: random.uniform(-bound, bound, (rows, 2))


def choices(low, high):
    return lambda random, rows: random.integers(low, high + 1, (rows, 2))


def fine_tune(source, data, **options):
    source.save("source")
    return gambol.train_world(data, init="source", clips=4, validations=1, threads=1, quiet=True, **options)


def write_paying_episodes(folder):
    """A step pays 100 + 10 times the action's first value. A second value of 2 ends the episode."""
    puck.write(folder, episodes=12, length=6, seed=1, action=uniform(1))
    for path in folder.iterdir():
        arrays = dict(np.load(path))
        actions = arrays["action"] * [2, 0.5]
        actions[-1, 1] = 2
        np.savez(
            path, image=arrays["image"], action=actions, reward=100 + 10 * actions[:, 0], terminated=actions[:, 1] == 2
        )
    return folder


@pytest.mark.parametrize(
    "earlier",
    [{}, {"reward": lambda random, rows: np.zeros(rows)}, {"reward": lambda random, rows: random.random(rows) / 100}],
    ids=["none", "zeros", "small"],
)
def test_new_rewards_ends_and_bounds_reach_the_env(earlier):
    source = puck.train(puck.write(Path("old"), action=uniform(1), **earlier), steps=2)
    fine_tune(source, write_paying_episodes(Path("new")), steps=70, tokenizer_share=0, batch_size=8).save("model")
    env = gambol.load("model").as_env()
    for action, reward, ends in (([1.5, 0], 115, False), ([-1.5, 0], 85, False), ([0, 2], 100, True)):
        assert np.float32(action) in env.action_space
        env.reset(seed=0)
        assert env.step(np.float32(action))[1:3] == (pytest.approx(reward, abs=5), ends)


def test_wider_rewards_of_a_like_scale_leave_the_predictions_alone():
    def rewards(top):
        return lambda random, rows: random.uniform(0, top, rows)

    source = puck.shaken(puck.train(puck.write(Path("old"), action=uniform(1), reward=rewards(1)), steps=2))
    wider = fine_tune(source, puck.write(Path("new"), seed=1, action=uniform(3), reward=rewards(2)), **UNCHANGED)
    before, after = (model.imagine(CONTEXT, np.ones((3, 2))) for model in (source, wider))
    np.testing.assert_allclose(after.rewards, before.rewards, atol=1e-5)
    assert wider.network.layout.rewards.high > 1.5
    assert np.abs(wider.plan(CONTEXT, puck.draw((20, 20)), guess=[[2.5, 2.5]], iterations=1, population=9)).max() > 1.5


def test_new_choices_are_added_and_the_old_ones_keep_their_meaning():
    state = {"state": puck.floats(3)}
    source = puck.shaken(puck.train(puck.write(Path("old"), action=choices(0, 1), **state), steps=2, state="state"))
    new = puck.write(Path("new"), seed=1, action=choices(-1, 3), **state)
    wider = fine_tune(source, new, **UNCHANGED)
    assert wider.action_space == spaces.MultiDiscrete([5, 5], start=[-1, -1])
    before, after = (model.imagine(CONTEXT, [[0, 1], [1, 1], [1, 0]], state=np.eye(2, 3)) for model in (source, wider))
    np.testing.assert_allclose(after.frames, before.frames, atol=1)
    np.testing.assert_allclose(after.states, before.states, atol=1e-4)
    assert wider.predict(CONTEXT, [[3, -1]], state=np.eye(2, 3)).shape == (1, 24, 24, 3)
    with pytest.raises(InputError, match="knows only the whole numbers from 0 to 1"):
        gambol.tune_world(source, new, out="tuned", quiet=True)
    with pytest.raises(InputError, match="knows only the whole numbers"):
        fine_tune(source, puck.write(Path("floats"), action=uniform(1), **state), **UNCHANGED)
    assert not Path("tuned").exists()


def test_a_recorded_space_widens_and_keeps_its_structure():
    def space(reach, grips):
        return spaces.Dict(arm=spaces.Box(-reach, reach, (2, 1)), grip=spaces.Discrete(grips), on=spaces.MultiBinary(1))

    def episodes():
        return [np.float32([[0.5, 0, 1, 0], [0, -0.5, 0, 1]])]

    old, new = (ActionFeatures.measure(episodes, [False] * 4, each, stride=1) for each in (space(1, 3), space(2, 2)))
    assert old.widened(new, episodes).space == space(2, 3)


def test_data_that_is_all_learnt_is_refused_and_two_new_episodes_are_enough(notices):
    source = puck.train(puck.write(Path("old"), episodes=8), steps=2)
    clips = open_episodes("old").clips(5, quiet=True)
    Path("learnt").mkdir()
    for episode in split_clips(clips, 0.05).train.spans[:, 0]:
        shutil.copy(f"old/{episode}.npz", "learnt")
    with pytest.raises(InputError, match="already learnt from 6 of these 6 episodes"):
        fine_tune(source, "learnt", out="run", **UNCHANGED)
    assert not Path("run").exists()

    for path in puck.write(Path("new"), episodes=2, seed=1).iterdir():
        shutil.copy(path, f"learnt/new-{path.name}")
    model = fine_tune(source, "learnt", held_out=0.4, **UNCHANGED)
    assert "trains only on episodes that it has already learnt from" in notices()[0]
    assert model.provenance.learnt == source.provenance.learnt


def frames_of(clips):
    """Each frame, by its episode's content and its place there."""
    spans = zip(clips.digests.tolist(), clips.spans.tolist(), strict=True)
    return {(digest, frame) for digest, (_, start, stop) in spans for frame in range(start, stop)}


def test_no_history_of_trainings_holds_out_a_learnt_frame():
    """Each model learns from four random sets of episodes in turn, with copies among them."""
    pool = open_episodes(puck.write(Path("data"), episodes=12, length=60, size=(8, 8))).clips(5, quiet=True)
    random = np.random.default_rng(0)
    splits = 0
    for _ in range(300):
        learnt, learnt_frames, episodes = LearntEpisodes(), set(), random.integers(1, 13)
        for _ in range(4):
            clips = pool.within(pool.spans[np.sort(random.integers(episodes, size=random.integers(1, 12)))])
            share = random.choice([0.05, 0.2, 0.4])
            try:
                split = split_clips(clips, share, learnt)
            except InputError:
                assert sum(digest not in learnt.digests for digest in set(clips.digests)) == 0
                continue
            splits += 1
            learnt, learnt_frames = learnt.including(split.train), learnt_frames | frames_of(split.train)
            assert not learnt_frames & (frames_of(split.validation) | frames_of(split.test))
            assert not frames_of(split.validation) & frames_of(split.test)
            assert [*map(frames_of, split_clips(clips, share, learnt))] == [*map(frames_of, split)]
    assert splits > 600
