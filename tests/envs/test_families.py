"""Every family of envs that the manual names starts from its bare id."""

import json
import os
import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from helpers import command, flags, train

import gambol
from gambol.envs.rendering import mujoco_can_draw
from gambol.envs.source import EnvSource
from gambol.episodes import open_episodes
from gambol.errors import InputError

CHEETAH = "dm_control/cheetah-run-v0"
BRIEF = {"steps": 16, "n_steps": 8, "envs": 2, "final_episodes": 1, "eval_step_limit": 3, "backend": "torch"}
HEADLESS = {
    name: value
    for name, value in os.environ.items()
    if name not in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
}
DRAW_WITH_DM_CONTROL = """
import sys, numpy
from dm_control import suite
env = suite.load("cheetah", "run", task_kwargs={"random": int(sys.argv[1])})
env.reset()
numpy.save("side.npy", env.physics.render(camera_id="side"))
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "action_shape"),
    [
        ("Acrobot-v1", ()),
        ("Hopper-v5", (3,)),
        ("FetchReach-v4", (4,)),
        ("FetchPush-v4", (4,)),
        ("HandReach-v3", (20,)),
        ("HandManipulateBlock-v1", (20,)),
        ("AdroitHandDoor-v1", (28,)),
        ("FrankaKitchen-v1", (9,)),
        ("PointMaze_UMaze-v3", (2,)),
        ("AntMaze_UMaze-v5", (8,)),
        (CHEETAH, (6,)),
        ("MiniGrid-Empty-5x5-v0", ()),
        ("BabyAI-GoToRedBall-v0", ()),
        ("ALE/Pong-v5", ()),
        ("PongNoFrameskip-v4", ()),
        ("gym_pusht/PushT-v0", (2,)),
    ],
)
def test_each_family_trains(name, action_shape):
    agent = train(name, **BRIEF | {"envs": 1, "steps": 8, "final_episodes": 0, "n_epochs": 1})
    assert (agent.steps, agent.action_space.shape) == (8, action_shape)


@pytest.mark.filterwarnings("ignore")
def test_a_stored_dm_control_run_needs_no_naming_and_its_envs_reach_other_processes():
    alone = train(CHEETAH, vector="sync", out="run", **BRIEF)
    spread = train(CHEETAH, vector="subprocess", env_processes=1, **BRIEF)
    assert alone.results["weights_sha256"] == spread.results["weights_sha256"]
    assert gambol.evaluate("run", episodes=1, eval_step_limit=3)["episodes"] == 1


def test_dm_control_draws_without_a_display_from_the_tasks_camera_at_its_own_rate():
    backend = next(filter(mujoco_can_draw, ("egl", "osmesa")), None)
    if backend is None:
        pytest.skip("MuJoCo has no back end to draw with")

    done = command("record", CHEETAH, *flags(steps=2, size="none", seed=0, out="data"), "--json", env=HEADLESS)
    assert done.returncode == 0, done.stderr
    assert "GLFW" not in done.stderr
    episodes = open_episodes("data")
    assert episodes.fps == pytest.approx(100)  # A step of the cheetah is 10 ms.

    program = [sys.executable, "-c", DRAW_WITH_DM_CONTROL, str(episodes[0].seed)]
    subprocess.run(program, env=HEADLESS | {"MUJOCO_GL": backend}, check=True)
    np.testing.assert_array_equal(episodes[0].frames["image"][0], np.load("side.npy"))


def test_a_missing_dm_control_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", None)
    with pytest.raises(InputError, match=r"gambol\[dm-control\]"):
        train("dm_control/absent-run-v0")


def test_a_mujoco_that_is_too_new_for_the_robotics_envs_is_named(monkeypatch):
    def fail(*_, **__):
        raise AssertionError

    source = EnvSource.find("FetchReach-v4", {}, ())
    monkeypatch.setattr(gymnasium, "make", fail)
    monkeypatch.setattr("importlib.metadata.version", lambda _: "4.2.0")
    with pytest.raises(InputError, match=r"older MuJoCo than 4\.2\.0.*gambol\[robotics\]"):
        source.make()


def test_minigrid_is_a_subclass_whose_spec_can_be_stored():
    with closing(EnvSource.find("MiniGrid-Empty-5x5-v0", {}, ()).make()) as env:
        original = gymnasium.make("MiniGrid-Empty-5x5-v0").unwrapped
        assert isinstance(env.unwrapped, type(original))
        assert "gen_obs" not in vars(env.unwrapped)
        assert json.loads(env.unwrapped.spec.to_json()) == json.loads(original.spec.to_json())
