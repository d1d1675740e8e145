import json
import os
import sys
from pathlib import Path

import av
import forked
import numpy as np
import pytest
from helpers import TOYS, command, train
from toy_envs import Counter, Walk

import gambol
from gambol.envs.rendering import mujoco_can_draw
from gambol.errors import InputError

HEADLESS = {
    name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL")
}


def frames(path):
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


@pytest.mark.parametrize("name", ["films/é a.mp4", "a.webm", "a.gif"])
def test_a_video_holds_each_frame_of_the_episode(name):
    length = gambol.evaluate(train(Walk), Walk, episodes=1, video=name)["length_mean"]
    brightness = [frame.mean() for frame in frames(name)]  # the env draws five times its step
    np.testing.assert_allclose(brightness, 5 * np.arange(length + 1), atol=25 if name.endswith("gif") else 2.5)


def test_a_registered_env_is_told_to_draw():
    gambol.evaluate(train("Pendulum-v1"), episodes=2, video="a.mp4", video_episodes=2, eval_step_limit=5)
    assert [frame.shape for frame in frames("a.mp4")] == [(500, 500, 3)] * 12


def test_videos_that_cannot_be_made_are_refused(monkeypatch):
    agent = train(Counter)
    for name, message in [("a.avi", "ends in .mp4"), ("a.mp4", "render_mode")]:
        with pytest.raises(InputError, match=message):
            gambol.evaluate(agent, Counter, video=name)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r'pip install "gambol\[video\]"'):
        gambol.evaluate(agent, Counter, video="a.mp4")


def test_a_failed_video_still_gives_the_figures():
    train(Walk).save("policy")
    result = forked.command(
        "eval", "policy", "--env", f"{TOYS}:Walk", "--env-kwargs", "fault=render", "--video", "a.mp4", "--json"
    )
    assert (result.returncode, json.loads(result.stdout)["episodes"]) == (1, 10)
    assert "the camera fell off" in result.stderr
    assert [path.name for path in Path().iterdir()] == ["policy"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_mujoco_without_a_display_draws_or_names_the_cure():
    train("InvertedPendulum-v5").save("policy")
    line = ["eval", "policy", "--episodes", 1, "--eval-step-limit", 3, "--video", "a.mp4"]
    forced = command(*line, env=HEADLESS | {"MUJOCO_GL": "glfw"})
    assert (forced.returncode, "Unset MUJOCO_GL" in forced.stderr) == (2, True)
    chosen = command(*line, env=HEADLESS)
    if mujoco_can_draw("osmesa") or mujoco_can_draw("egl"):
        assert chosen.returncode == 0, chosen.stderr
        assert frames("a.mp4")[0].std() > 5
    else:
        assert (chosen.returncode, "libosmesa6" in chosen.stderr) == (2, True)
