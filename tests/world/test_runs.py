"""The commands, their runs and resuming."""

import json
import os
import shutil
import signal
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import puck
import pytest
from helpers import flags, rows
from helpers import train as train_agent
from PIL import Image

import gambol
from gambol.episodes import open_episodes
from gambol.errors import InputError, Interrupted
from gambol.runs.checkpoint import read_checkpoint
from gambol.storage import digest

FIGURES = {"reward", "mae", "roi_mae", "delta_loss", "psnr", "motion_share", "ssim", "perceptual", "repeated_frames"}
TUNING = {"steps": 6, "group": 3, "clips": 4, "validations": 2, "threads": 1, "quiet": True}


def weights(run, name="latest"):
    return digest(read_checkpoint(Path(run, f"checkpoints/{name}.safetensors")).components["world"]["weights"])


def at_step(step, action):
    return lambda metrics: action() if metrics["step"] == step else None


def crash():
    raise SystemExit


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    puck.train(data, out=(out := tmp_path_factory.mktemp("runs") / "world"))
    return out


def test_the_commands_give_their_keys(run, data):
    status, trained = run("world", "train", data, *flags(**puck.BRIEF), "--json")
    assert (status, trained["run"]) == (0, "runs/data-world-1")
    for row in ("model", "repeat_last", "shuffled_actions", "tokenizer"):
        assert trained[row].keys() - {"reward_error"} == FIGURES
    evaluated = run("world", "eval", trained["run"], "--clips", 4, data, "--video", "a.gif", "--search", 4, "--json")[1]
    assert evaluated["model"] == trained["model"]
    assert evaluated["upper_bound"]["reward"] >= max(
        evaluated[f"search_{by}"]["reward"] for by in ("agreement", "likelihood")
    )
    assert Image.open("a.gif").n_frames % 5 == 0
    tuned = run("world", "tune", trained["run"], "--steps", 1, "--group", 2, "--clips", 4, "--out", "tuned", "--json")[
        1
    ]
    assert (tuned["run"], tuned["before"], tuned["after"].keys()) == (
        "tuned",
        trained["sampled"],
        tuned["before"].keys(),
    )
    assert "after tuning, sampled" in run("resume", "tuned", "--steps", 2)[1]
    assert (
        run("train", "tuned", "--steps", 16, "--n-steps", 8, "--envs", 2, "--final-episodes", 1, "--out", "agent")[0]
        == 0
    )
    assert run("eval", "agent", "--episodes", 1, "--json")[1]["length_mean"] == 19


def test_a_config_file_is_read_and_flags_win(run, data):
    Path("world.yaml").write_text(
        "".join(f"{name}: {value}\n" for name, value in puck.BRIEF.items()) + "Learning-Rate: 3e-3"
    )
    assert run("world", "train", data, "--config", "world.yaml", "--minutes", 0.005, "--out", "run")[0] == 0
    options = json.loads(Path("run/config.json").read_text())["options"]
    assert options.items() >= {"learning_rate": 0.003, "minutes": 0.005, "steps": None, "horizon": 3}.items()


def test_the_report_moves_and_keeps_markup_as_text(data):
    shutil.copytree(data, "<img src=x>")
    puck.train("<img src=x>", out="<b>run")
    page = Path("<b>run/report.html").read_text()
    assert ("<b>" not in page, "<img src=x" not in page, "&lt;b&gt;run" in page) == (True, True, True)
    film = page[page.index("data:image/png") :].partition('"')[0]
    assert Image.open(urlopen(film)).n_frames == 5


@pytest.mark.parametrize("step", [2, 4, 7, 11])
def test_a_killed_training_resumes_bit_for_bit(data, step):
    """The tokenizer's stage is steps 1 to 3."""
    options = {"steps": 12, "checkpoint_every": 2, "validations": 3}
    whole = puck.train(data, out="whole", **options)
    with pytest.raises(SystemExit):
        puck.train(data, out="cut", callback=at_step(step, crash), **options)
    resumed = gambol.resume("cut", quiet=True)
    assert resumed.results["resumed_from"] == {2: 0, 4: 3, 7: 6, 11: 10}[step]
    assert (weights("cut"), weights("cut", "best"), rows("cut")) == (
        weights("whole"),
        weights("whole", "best"),
        rows("whole"),
    )
    assert resumed.results["model"] == whole.results["model"]


def test_a_killed_tuning_keeps_its_reference_and_scales_without_its_parent(trained):
    whole = gambol.tune_world(trained, out="whole", checkpoint_every=2, kl=1, **TUNING)
    shutil.copytree(trained, "parent")
    with pytest.raises(SystemExit):
        gambol.tune_world("parent", out="cut", checkpoint_every=2, kl=1, callback=at_step(5, crash), **TUNING)
    shutil.rmtree("parent")
    resumed = gambol.resume("cut", quiet=True)
    assert (weights("cut"), rows("cut")) == (weights("whole"), rows("whole"))
    assert all(resumed.results[name] == whole.results[name] for name in ("before", "after", "scales"))


def test_a_signal_saves_and_the_spent_minutes_are_kept(data):
    with pytest.raises(Interrupted, match=r"Stopped and saved\. Go on from step 2 with: gambol resume run"):
        puck.train(
            data, out="run", steps=None, minutes=60, callback=at_step(2, lambda: os.kill(os.getpid(), signal.SIGTERM))
        )
    with pytest.raises(InputError, match="only learnt to encode frames so far"):
        gambol.load("run")
    spent = read_checkpoint(Path("run/checkpoints/latest.safetensors")).components["progress"]["seconds"]
    with pytest.raises(InputError, match="already taken 2 steps"):
        gambol.resume("run", minutes=spent / 120)
    results = gambol.resume("run", minutes=spent * 1.0001 / 60, quiet=True).results
    assert (results["steps"], results["seconds"] > spent) == (3, True)  # the transformer gets its one step


def test_resume_notices_changed_data_and_follows_moved_data(data, notices):
    shutil.copytree(data, "data")
    puck.train("data", out="run")
    shutil.copytree("data", "moved")
    arrays = dict(np.load("data/episode_000003.npz"))
    arrays["image"][7, 0, 0, 0] += 1
    np.savez("data/episode_000003.npz", **arrays)
    with pytest.raises(InputError, match="has changed since the run began"):
        gambol.resume("run", steps=8, quiet=True)
    gambol.evaluate_world("run", clips=2, quiet=True)
    assert "has changed since the model learnt" in notices()[0]
    assert gambol.resume("run", steps=8, data="moved", quiet=True).steps == 8


def test_a_damaged_checkpoint_gives_way_to_the_one_before(data, notices):
    puck.train(data, out="run", checkpoint_every=2)
    before = weights("run")
    Path("run/checkpoints/latest.safetensors").write_bytes(b"cut")
    assert gambol.resume("run", quiet=True).results["resumed_from"] == 4
    assert ("Falling back" in notices()[0], weights("run")) == (True, before)


def test_the_best_checkpoint_is_that_of_the_lowest_validation_loss():
    """Pucks at random places can only be learnt by heart."""
    options = {"steps": 150, "validations": 10, "batch_size": 8, "tokenizer_share": 0.1}
    world = puck.train(puck.write(Path("data"), 5, 6), out="run", **options)
    losses = {row["step"]: row[name] for row in rows("run") if (name := "dynamics/validation_loss") in row}
    assert (
        gambol.load("run").steps == min(losses, key=losses.get) < 150 == gambol.load("run", checkpoint="latest").steps
    )
    assert gambol.evaluate_world("run", clips=4, quiet=True)["sampled"] == world.results["sampled"]


def test_init_fine_tunes_and_remembers_what_was_learnt(trained, data, notices):
    new = puck.record(Path("new"), seed=1)
    options = {"init": trained, "steps": 2, "clips": 4, "quiet": True}
    kept = gambol.train_world(new, tokenizer_share=0, horizon=4, learning_rate=1e-9, **options)
    context, actions = open_episodes(new)[0].frames["image"][:2], np.ones((3, 2))
    np.testing.assert_allclose(kept.predict(context, actions), gambol.load(trained).predict(context, actions), atol=1)
    assert kept.horizon == 4
    assert gambol.evaluate_world(kept, data, quiet=True)["clips"] == 21 - 5  # only the first run's held-out episode
    assert notices() == ["Leaving out 9 of 10 episodes, which the model has learnt from."]
    with pytest.raises(InputError, match="width is 32, not 64"):
        gambol.train_world(new, width=64, **options)


def test_large_frames_shrink_to_the_preset_and_keep_their_shape():
    assert puck.train(puck.write(Path("data"), 5, 5, (90, 160)), steps=2).size == (36, 64)


@pytest.mark.parametrize(
    ("writing", "more", "message"),
    [
        ({"length": 4}, [], "a clip has 5 frames, and the longest episode of data has 4"),
        ({"episodes": 2}, [], "takes 5 episodes, or one of 25 frames"),
        ({"size": (8, 30)}, [], "at least 11 pixels a side"),
        ({"cameras": (), "state": puck.floats(2)}, [], "needs frames, and data has none"),
        ({"action": lambda random, rows: np.full(rows, np.nan)}, [], "holds nan"),
        ({}, ["--size", 1024], "16,384 cells"),
        ({}, ["--minutes", 1], "minutes or steps, not both"),
        ({}, ["--tokenizer-share", 0], "needs --init"),
        ({}, ["--preset", "tiyn"], "Did you mean 'tiny'"),
        ({}, ["--camera", "imgae"], "Did you mean 'image'"),
        ({}, ["--heads", 5], "heads must divide width"),
    ],
)
def test_unsuitable_data_and_options_are_refused_and_nothing_is_written(run, writing, more, message):
    status, error = run("world", "train", puck.write(Path("data"), **writing), *flags(**puck.BRIEF), *more)
    assert (status, message in error, Path("runs").exists()) == (2, True, False), error


@pytest.mark.parametrize("command", ["eval", "tune"])
@pytest.mark.parametrize(
    ("writing", "more", "message"),
    [
        ({"action": puck.floats(3)}, [], "takes actions of 2 values, and data has actions of 3"),
        ({}, [], "takes actions of 2 values, and data has actions of 0"),
        ({"cameras": ("top",), "action": puck.floats(2)}, [], "camera is image, and data has top"),
        ({"action": puck.floats(2)}, ["--size", 32], "frames are 24×24, and --size asks for 32×32"),
    ],
)
def test_data_that_differs_from_the_models_gives_both(run, trained, command, writing, more, message):
    status, error = run("world", command, trained, puck.write(Path("data"), **writing), *more)
    assert (status, message in error, Path("runs").exists()) == (2, True, False), error


def test_another_camera_may_be_named(trained):
    data = puck.write(Path("data"), size=(40, 50), cameras=("top",), action=puck.floats(2))
    assert gambol.evaluate_world(trained, data, camera="top", quiet=True)["clips"] == 6 * 5


def test_commands_tell_agents_and_world_models_apart(run, trained, data):
    train_agent("CartPole-v1", out="agent", backend="torch")
    Image.new("RGB", (9, 9)).save("goal.png")
    for arguments, message in (
        (["eval", trained], "is a world model, not an agent"),
        (["world", "eval", "agent"], "is an agent, not a world model"),
        (["resume", "agent", "--minutes", 1], "--minutes applies only to an imitation or a world model's run"),
        (["resume", trained, "--backend", "torch"], "--backend applies to an agent's run"),
        (["world", "train", data, "--out", trained], "already holds a run"),
        (["world", "tain", data], "Did you mean 'train'"),
        (
            ["world", "plan", trained, "CartPole-v1", "--goal", "goal.png"],
            "have 2 values, and CartPole-v1 has 1",
        ),
        (["world", "plan", trained, "CartPole-v1", "--goal", "goal.png", "goal.png"], "--goal takes a picture"),
        (["world", "plan", trained, "CartPole-v1", "--goal", "none.png"], "none.png"),
    ):
        status, error = run(*arguments)
        assert (status, message in error) == (2, True), error


def test_it_trains_on_real_robot_episodes(shared):
    world = puck.train(shared / "data/lerobot-v2.1", stride=6, state="observation.state")
    assert (world.size, world.action_space.shape) == ((48, 64), (6 * 26,))
    assert 0.005 < world.results["repeat_last"]["mae"] < 0.05
