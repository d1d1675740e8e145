"""An imitation as a run and as an agent: the commands, resuming, saving and ONNX."""

import json
import runpy
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from demonstrated import HERE, TINY, imitate, play, random_episodes, record_reaching, write
from helpers import ROOT, flags

import gambol
from gambol.errors import InputError, Interrupted

pytestmark = pytest.mark.usefixtures("own_cache")
REACH = f"{HERE}:Reach"


def test_the_commands_train_resume_play_record_and_compare(run):
    data = record_reaching(episodes=4)
    status, results = run("imitate", data, *flags(**TINY), "--env", REACH, "--episodes", 2, "--out", "a", "--json")
    assert status == 0
    assert (results["run"], results["episodes"], results["steps"]) == ("a", 2, 3)
    assert f"{results['validation_error']:.3g}"[:-1] in Path("a/report.html").read_text()
    assert json.loads(Path("a/config.json").read_text())["kind"] == "imitation"

    assert "--env" in run("resume", "a")[1]
    assert "--replay-cap cannot change" in run("resume", "a", "--replay-cap", 1)[1]
    status, resumed = run("resume", "a", "--steps", 5, "--env", REACH, "--json")
    assert (status, resumed["resumed_from"], resumed["steps"]) == (0, 3, 5)

    gambol.load("a").save("saved")
    played = [run("eval", path, "--env", REACH, "--episodes", 2, "--json")[1]["returns"] for path in ("a", "saved")]
    assert played[0] == played[1]
    assert run("record", "a", "--env", REACH, "--episodes", 1, "--no-frames", "--stochastic", "--out", "d")[0] == 0
    assert "no other noise" in run("record", "a", "--env", REACH, "--no-frames", "--noise", "pink")[1]
    assert "validation error" in run("report", "a")[1]


def test_a_stopped_run_resumes_exactly_and_only_on_its_own_data():
    data = write("demos", random_episodes(state=(2,), image=(16, 16, 3)))
    whole = imitate(data, steps=6)

    def press_ctrl_c(metrics):
        if metrics["step"] == 3:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted, match="step 3 with: gambol resume run"):
        imitate(data, steps=6, out="run", callback=press_ctrl_c)
    with pytest.raises(InputError, match="name the env"):
        gambol.evaluate("run")
    shutil.move(data, "moved")
    with pytest.raises(InputError, match="--data"):
        gambol.resume("run")
    with pytest.raises(InputError, match="no longer holds"):
        gambol.resume("run", data=write("other", random_episodes(seed=1, state=(2,), image=(16, 16, 3))))
    resumed = gambol.resume("run", data="moved", quiet=True)
    assert resumed.results["weights_sha256"] == whole.results["weights_sha256"]
    assert "A frame of image with its keypoints" in Path("run/report.html").read_text()


def test_a_budget_of_minutes_is_kept():
    results = imitate(write("demos", random_episodes(state=(2,))), steps=None, minutes=0.002).results
    assert 0.12 <= results["seconds"] < 2


def test_a_batch_whose_episodes_start_at_different_steps_acts_as_single_envs_do():
    agent = imitate(write("demos", random_episodes(state=(3,))), steps=10, chunk=6, replan_every=3)
    observations = np.random.default_rng(0).random((9, 2, 3))
    state = None
    batched = []
    for step, pair in enumerate(observations):
        actions, state = agent.predict(pair, state, episode_start=[False, step == 4])
        batched.append(actions)
    assert np.array(batched)[:, 0] == pytest.approx(play(agent, observations[:, 0]), abs=1e-6)
    assert np.array(batched)[4:, 1] == pytest.approx(play(agent, observations[4:, 1]), abs=1e-6)


def test_the_graph_acts_as_predict_does():
    episodes = random_episodes(state=(3,), image=(20, 28, 3))
    for episode in episodes:
        episode["state"][:, 2] = np.arange(13) % (2 * np.pi)
    agent = imitate(write("demos", episodes), steps=10, size=16, max_action_change=0.2, flow_steps=1)
    assert agent.policy.network.layout.angles == [2]
    graph = agent.export_onnx("policy.onnx")
    first = {name: episodes[0][name][0] for name in ("state", "image")}
    controller = runpy.run_path(ROOT / "examples/onnx_robot.py")["Controller"]("policy.onnx")
    assert controller.act(first) == pytest.approx(agent.predict(first)[0], abs=1e-4)
    session = onnxruntime.InferenceSession("policy.onnx")
    names = [name for name in graph["inputs"] if not name.startswith("observation")]
    carried = {name: np.zeros((3, *graph["inputs"][name]["shape"]), np.float32) for name in names}
    state = None
    for step in range(7):
        observation = {name: np.stack([each[name][step] for each in episodes[:3]]) for name in ("state", "image")}
        wanted, state = agent.predict(observation, state, episode_start=[False, False, step == 3])
        if step == 3:
            for values in carried.values():
                values[2] = 0
        feed = {f"observation.{name}": values for name, values in observation.items()}
        action, *next_state, valid = session.run(None, feed | carried)
        carried = dict(zip(names, next_state, strict=True))
        assert action == pytest.approx(wanted, abs=1e-5)
        assert valid.all()

    feed["observation.state"][1, 0] = np.nan
    held, *_, valid = session.run(None, feed | carried)
    assert valid.tolist() == [True, False, True]
    assert held[1] == pytest.approx(action[1], abs=1e-6)


def test_the_stored_sample_still_acts_as_it_did_and_resumes():
    sample = shutil.copytree(ROOT / "tests/samples/format-1/imitation", Path("sample"))
    expected = np.load(sample / "expected.npz")
    assert play(gambol.load(sample / "run"), expected["states"]) == pytest.approx(expected["actions"], abs=1e-5)
    assert gambol.resume(sample / "run", data=sample / "demos", steps=12, quiet=True).results["resumed_from"] == 10
