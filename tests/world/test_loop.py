"""`world loop`: its rounds, its budget, its episodes and resuming."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import puck
import pytest
import torch
from gymnasium import spaces
from helpers import ROOT, flags

import gambol
from gambol.config.loop import LoopOptions, SceneOptions
from gambol.episodes import open_episodes
from gambol.errors import InputError
from gambol.jobs.world.rounds import LoopJob
from gambol.runs.checkpoint import read_checkpoint
from gambol.storage import digest
from gambol.world.loop import surprise
from gambol.world.loop.behaviours import Exploring, Practising, Wandering
from gambol.world.loop.budget import Spent, acting_quotas, fitting_budget
from gambol.world.loop.coverage import changed_pixels, scene_codes
from gambol.world.loop.scene import Scene
from gambol.world.stages import LatentStage

SMALL = {"width": 32, "layers": 1, "tokenizer_width": 16, "tokenizer_layers": 1, "points": 4, "horizon": 2}
BRIEF = SMALL | {"size": 24, "stride": 2, "steps": 400, "updates": 8, "rounds": 2, "clips": 2, "batch_size": 16}
BRIEF |= {"tokenizer_batch": 6, "threads": 1}

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def _little_surprise(monkeypatch):
    monkeypatch.setattr(surprise, "_UPDATES", 2)


def loop(out, **options):
    return gambol.loop_world(puck.Puck, out=out, quiet=True, **BRIEF | options)


def weights(run):
    return digest(read_checkpoint(Path(run, "checkpoints/latest.safetensors")).components["world"]["weights"])


@pytest.mark.usefixtures("_little_surprise")
def test_the_command_keeps_every_step_and_gives_a_model_that_plays_the_real_env_with_its_report(run):
    status, results = run("world", "loop", "puck:Puck", *flags(**BRIEF), "--out", "run", "--json")
    assert (status, results["run"], results["rounds"]) == (0, "run", 2)
    assert 380 <= results["steps"] <= 400
    episodes = open_episodes("run/episodes")
    assert 2 * sum(length - 1 for length in episodes.lengths) == results["steps"]
    # The puck moves by 3 pixels for each unit of both of a row's actions.
    episode = episodes[0]
    places = np.array([puck.find(frame) for frame in episode.frames["image"]])
    is_free = ((places > 7) & (places < 16)).all(axis=1)
    moves = puck.REACH * episode.actions.reshape(-1, 2, 2).sum(axis=1)
    inside = is_free[1:] & is_free[:-1]
    np.testing.assert_allclose(np.diff(places, axis=0)[inside], moves[inside], atol=0.3)
    first, second = results["history"]
    assert 0 < first["coverage"] < second["coverage"]

    world = gambol.load("run")
    assert (world.kind, world.network.layout.stride, world.action_space.shape) == ("control", 2, (4,))
    planner = world.planner(puck.draw((12, 12)), population=8, iterations=1)
    assert gambol.evaluate(planner, puck.Puck, episodes=1)["length_mean"] == 20
    assert puck.train_control("run/episodes", steps=2).network.layout.stride == 2
    page = Path("run/report.html").read_text()
    assert all(text in page for text in ("Coverage", "Share of the goals reached", "rounds/2/report.html"))
    assert run("report", "run")[0] == 0


@pytest.mark.usefixtures("_little_surprise")
@pytest.mark.parametrize(("owner", "method", "calls"), [(LoopJob, "_take_in", 4), (LatentStage, "update", 3)])
def test_a_killed_loop_loses_no_episode_and_ends_as_one_left_alone(owner, method, calls, monkeypatch):
    loop("whole", paste=False)
    original = getattr(owner, method)
    left = iter(range(calls))

    def dying(*arguments):
        if next(left, None) is None:
            raise SystemExit
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, dying)
        with pytest.raises(SystemExit):
            loop("cut", paste=False)
    kept = {path.name: path.read_bytes() for path in Path("cut/episodes").glob("*.npz")}
    assert len(kept) > 4
    shutil.move("cut", "moved")
    resumed = gambol.resume("moved", env=puck.Puck, quiet=True)
    assert all(Path("moved/episodes", name).read_bytes() == content for name, content in kept.items())
    assert weights("moved") == weights("whole")
    assert (
        gambol.resume("moved", env=puck.Puck, steps=500, quiet=True).results["rounds"] == resumed.results["rounds"] + 1
    )


def test_the_budget_is_shared_out_whole():
    options = LoopOptions(steps=70_000, minutes=10)
    spent = Spent(steps=0, seconds=0, acting_seconds=0, updates=0)
    fitted = []
    for done in range(4):
        explored, practised = acting_quotas(options, spent, done=done, rounds=4)
        assert spent.steps < explored.steps < practised.steps
        acting = practised.steps / 1000  # at a millisecond a step
        spent = Spent(steps=practised.steps, seconds=acting + sum(fitted) + 5 * done, acting_seconds=acting, updates=0)
        fitted.append(60 * fitting_budget(options, spent, done=done, rounds=4, overhead=5)["minutes"])
    assert spent.steps == pytest.approx(70_000)
    assert sum(fitted) == pytest.approx(600 - 70 - 20)
    assert fitted[-1] == pytest.approx(sum(fitted[:-1]))


def test_coverage_counts_places_and_not_visits():
    frames = np.array([puck.draw(place) for place in [(5, 5), (18, 18), (5, 5), (18, 5)]])[:, None]
    assert len(scene_codes(frames)) == 3
    assert changed_pixels(frames)[[5, 18, 5, 18], [5, 18, 18, 5]].tolist() == [3, 2, 1, 0]


class Slippery(puck.Puck):
    """In the right third, the puck is thrown about."""

    def step(self, action):
        throw = self.np_random.normal(0, 1, 2) * (self.place[0] > 16) * [0, 1]
        return super().step(action + throw)


@pytest.fixture(scope="module")
def slippery(tmp_path_factory):
    """A scene that shows the puck's place as a state, its episodes, and a model whose points are that place."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("slippery")
        patch.setenv("GAMBOL_CACHE_DIR", str(folder / "cache"))
        gambol.record(None, Slippery(), out=folder / "data", steps=2000, size=None, noise_std=0.7, quiet=True)
        world = puck.train_control(
            folder / "data", steps=400, tokenizer_share=0.3, tokenizer_batch=24, batch_size=128, learning_rate=0.02
        )
        clips = open_episodes(folder / "data", state="none").clips(2, quiet=True)
    return Scene(Slippery(), "slippery", SceneOptions(size=(24, 24), stride=1)), clips, world.network


def share_on_the_right(scene, make_behaviour):
    played = [scene.play(make_behaviour(np.random.default_rng(seed)), seed=seed, steps=20) for seed in range(8)]
    return np.mean([puck.find(frame)[0] > 16 for each in played for frame in each.arrays["image"][8:]])


def test_exploring_goes_where_the_model_errs_and_a_flipped_surprise_does_not(slippery):
    scene, clips, network = slippery
    learnt = surprise.Surprise(network, seed=0)
    learnt.fit(network, clips, np.random.default_rng(0))
    by_noise = share_on_the_right(scene, lambda random: Wandering(scene, None, random))
    seeking = share_on_the_right(scene, lambda random: Exploring(network, learnt, random))
    with torch.no_grad():
        learnt.mlp.last.weight.neg_()
    avoiding = share_on_the_right(scene, lambda random: Exploring(network, learnt, random))
    assert seeking > max(0.6, by_noise + 0.2)
    assert avoiding < 0.35


def test_practice_reaches_the_pictures_of_an_episode_and_counts_them(slippery):
    scene, _, network = slippery
    places = np.linspace([6, 6], [6, 18], 4).tolist() + np.linspace([6, 18], [14, 10], 4).tolist()[1:]
    frames = np.array([puck.draw(place) for place in places])[:, None]
    practising = Practising(network, frames, np.empty((len(frames), 0), np.float32), np.random.default_rng(0))
    played = scene.play(practising, seed=0, steps=20)
    assert (practising.attempts, practising.reached) == (2, 2)
    assert np.linalg.norm(puck.find(played.arrays["image"][-1]) - places[-1]) < 1.5


def with_camera_and_buttons():
    space = spaces.Dict(top=spaces.Box(0, 255, (24, 24, 3), np.uint8), place=puck.Puck().observation_space)
    env = gymnasium.wrappers.TransformObservation(
        puck.Puck(None), lambda at: {"top": puck.draw(at), "place": at}, space
    )
    moves = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]], np.float32)
    return gymnasium.wrappers.TransformAction(env, moves.__getitem__, spaces.Discrete(4))


@pytest.mark.usefixtures("_little_surprise")
def test_an_observed_camera_brings_its_vectors_as_the_state_and_actions_may_be_choices():
    layout = gambol.loop_world(with_camera_and_buttons, out="run", quiet=True, **BRIEF).network.layout
    assert (layout.cameras, layout.state_names) == (["observation/top"], ["observation/place"])
    assert layout.actions.space == spaces.MultiDiscrete([4, 4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"camera": "none"}, "needs a camera"),
        ({"state": "speed"}, "speed"),
        ({"noise": "pinc"}, "PINK"),
        ({"minutes": 1}, "not both"),
        ({"objects": "nowhere"}, "no file of objects"),
        ({"paste": False, "object_count": 2}, "no effect"),
        ({"steps": 10}, "Raise --steps"),
        ({"stride": 30}, "Lower --stride"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(options, message):
    with pytest.raises(InputError, match=message):
        loop("run", **options)
    assert "steps" in options or not Path("run").exists()


@pytest.mark.usefixtures("_little_surprise")
def test_a_stored_loop_opens_and_goes_on():
    shutil.copytree(ROOT / "tests/samples/format-1/loop", "run")
    points = gambol.load("run").points(puck.draw((8, 12))[None])
    np.testing.assert_allclose(points.ravel(), [5.0595, 5.4818, 5.4452, 5.3457], atol=1e-3)
    assert open_episodes("run/episodes").source.env_steps_per_row == 2
    assert gambol.resume("run", env="puck:Puck", steps=160, quiet=True).results["rounds"] == 2
