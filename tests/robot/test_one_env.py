"""With one env, no command has a second copy open, and none replays its actions unasked."""

import json
from functools import partial
from pathlib import Path

import av
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import crash_at, flags, rows
from lone_robot import PPO, ROBOT, SAC, Robot, calls, check_steps_happened, lives, stored_steps
from toy_envs import AnySpaces, Counter

import gambol
from gambol.errors import EnvError, InputError, Interrupted
from gambol.runs.seeds import derive_seed
from gambol.training.evaluation import warn_of_chatter

ONCE = ["open", "close"]
SIMULATED = {"env_kwargs": {"counts_episodes": False}}  # so that nothing outlasts an episode


def train(env=Robot, **options):
    return gambol.train(env, quiet=True, **options)


def crash(env=Robot, **options):
    with pytest.raises(SystemExit):
        train(env, out="run", checkpoint_every=16, callback=crash_at(40), **options)


def resume(env=Robot, **options):
    return gambol.resume("run", env=env, quiet=True, **options)


@pytest.mark.parametrize("options", [PPO, SAC, SAC | {"preset": "robot"}, PPO | {"pixels": True, "image_size": 12}])
def test_training_and_all_its_evaluations_open_the_env_once(options):
    agent = train(out="run", eval_every=32, **options)
    assert lives() == ONCE
    assert len([row for row in rows("run") if "eval/mean_reward" in row]) >= 3
    assert agent.results["return_mean"] is not None


def test_the_steps_of_evaluations_are_counted_beside_those_of_training():
    steps = []
    env = gymnasium.wrappers.TransformReward(
        gymnasium.make("Pendulum-v1", max_episode_steps=8), lambda r: steps.append(r) or r
    )
    results = train(env, steps=64, n_steps=32, eval_every=32, eval_episodes=1, final_episodes=2).results
    assert results["evaluation_steps"] >= 2 * 2 * 8
    assert results["steps"] + results["evaluation_steps"] == len(steps)


def test_a_function_is_evaluated_on_the_same_episodes_as_a_policy():
    agent = train("Pendulum-v1", steps=64, n_steps=32, envs=1, final_episodes=0)
    expected = gambol.evaluate(agent, episodes=2, seed=3)
    found = gambol.evaluate(lambda observation: agent.predict(observation)[0], "Pendulum-v1", episodes=2, seed=3)
    assert found.keys() == expected.keys()
    assert found["returns"] == pytest.approx(expected["returns"], rel=1e-4)
    assert found["jitter"] == pytest.approx(expected["jitter"], rel=1e-2)
    with pytest.raises(InputError, match="name the env"):
        gambol.evaluate(np.sign)


def test_chatter_at_the_limit_is_noticed_with_a_penalty_that_costs_half_of_the_reward(notices):
    summary = {"return_mean": -3.0, "length_mean": 100}
    warn_of_chatter(summary | {"jitter": 0.004}, limit=0.1)
    warn_of_chatter(summary | {"jitter": 0.5}, limit=None)
    assert notices() == []
    warn_of_chatter(summary | {"jitter": 0.008}, limit=0.1)
    (notice,) = notices()
    assert "80%" in notice
    assert "--action-rate-penalty 2." in notice


def test_evaluations_fall_between_episodes_and_leave_no_step_in_the_buffer():
    train(out="run", eval_every=24, **SAC | {"final_episodes": 0})
    steps = stored_steps()
    assert len(steps) == 96
    check_steps_happened(steps)
    assert [int(seen[1]) for seen, _, _ in steps] == [step % 7 for step in range(96)]  # no episode was cut
    evaluated = {entry["episode"] for entry in calls("step")} - {seen[0] for seen, _, _ in steps}
    assert len(evaluated) == 4 * 2


@pytest.mark.parametrize("options", [PPO, SAC, PPO | {"action_repeat": 2}, PPO | {"vector": "subprocess"}])
def test_taking_turns_changes_no_weight(options):
    alone = train(ROBOT, eval_every=0, **options | SIMULATED | {"vector": "sync"})
    shared = train(ROBOT, eval_every=16, **options | SIMULATED)
    assert shared.results["weights_sha256"] == alone.results["weights_sha256"]
    assert len(calls("open")) == len(calls("close"))


class OwnSeeding(Robot):
    """Its generator is of a kind that gambol cannot put back."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.legacy = np.random.RandomState(seed)
        self.episode += 1
        self.t = 0
        self.goal = self.legacy.uniform(-1, 1)
        self.log("reset", seed=seed, goal=self.goal)
        return self.observe(), {}


def test_the_seeds_of_evaluations_do_not_make_training_repeat_its_episodes():
    train(OwnSeeding, eval_every=16, **PPO | {"final_episodes": 0})
    first = derive_seed(0, "periodic evaluation")
    goals = [entry["goal"] for entry in calls("reset") if entry["seed"] not in (first, first + 1)]
    assert len(set(goals)) == len(goals) > 12


def test_the_best_checkpoint_is_the_policy_that_was_evaluated():
    train(out="run", eval_every=16, learning_rate=0.3, seed=1, **PPO | SIMULATED)
    scores = [row["eval/mean_reward"] for row in rows("run") if "eval/mean_reward" in row]
    best = gambol.load("run", checkpoint="best")
    again = gambol.evaluate(best, Robot, episodes=2, seed=derive_seed(1, "periodic evaluation"))
    assert best.steps < 96
    assert again["return_mean"] == pytest.approx(max(scores))
    assert scores.count(max(scores)) == 1


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_of_one_takes_turns_too(mode):
    train(lambda: SyncVectorEnv([Robot], autoreset_mode=mode), out="run", eval_every=32, **PPO)
    assert lives() == ONCE
    assert {row["rollout/ep_len_mean"] for row in rows("run")} == {7}


def test_action_masks_hold_before_during_and_after_a_turn():
    class Picky(Robot):
        action_space = gymnasium.spaces.Discrete(4)

        def action_masks(self):
            return np.arange(4) == (self.episode + self.t) % 4

        def step(self, action):
            assert self.action_masks()[action]
            return super().step([0.0])

    assert train(Picky, eval_every=16, **PPO).steps == 96


def test_an_env_that_is_already_made_takes_turns_and_stays_open():
    robot = Robot()
    agent = train(robot, out="run", eval_every=32, **SAC)
    gambol.evaluate(agent, robot, episodes=2)
    resume(robot, steps=128)
    assert lives() == ["open"]
    assert rows("run")[-1].keys() >= {"eval/mean_reward"}


def test_an_evaluation_that_never_gets_its_turn_says_so(notices):
    train(partial(Robot, length=999), eval_every=16, eval_step_limit=20, **PPO)
    assert "The evaluation of step 16 is still waiting" in notices()[0]


def test_each_command_follows_the_run_and_opens_the_env_once(run):
    commands = [
        ["train", ROBOT, "--out", "run", *flags(**PPO)],
        ["resume", "run", "--env", ROBOT, "--steps", 112],
        ["eval", "run", "--env", ROBOT, "--episodes", 3, "--video", "robot.mp4"],
        ["record", "run", "--env", ROBOT, "--episodes", 2, "--out", "data"],
        ["train", ROBOT, "--init", "run", "--out", "tuned", "--steps", 16, "--n-steps", 16, "--final-episodes", 2],
    ]
    for words in commands:
        assert run(*words)[0] == 0
    assert lives() == ONCE * len(commands)
    with av.open("robot.mp4") as video:
        assert len(list(video.decode(video=0))) == 8
    status, message = run("eval", "run", "--env", ROBOT, "--envs", 2)
    assert (status, "copy 2 of 2" in message) == (2, True)
    assert lives() == ONCE * (len(commands) + 1)


def test_eval_takes_one_env_for_any_run_and_films_no_further_episode(run):
    train(partial(AnySpaces, Robot.observation_space), out="run", **PPO | {"envs": 2})
    assert run("eval", "run", "--env", ROBOT, "--envs", 1, "--episodes", 3, "--video", "robot.mp4")[0] == 0
    assert (lives(), len(calls("step"))) == (ONCE, 3 * 7)


def test_a_video_that_fails_costs_no_figures(run):
    train(ROBOT, out="run", **PPO)
    words = ["eval", "run", "--env", ROBOT, "--env-kwargs", "fault=render", "at=3", "--video", "robot.mp4"]
    before = len(calls("step"))
    status, message = run(*words)
    assert (status, "the camera fell off" in message) == (1, True)
    assert len(calls("step")) - before == 10 * 7
    assert not list(Path().glob("*mp4*"))


def test_a_sweep_checks_on_one_copy_and_runs_one_at_a_time(run, monkeypatch):
    started = []

    class Runner:
        def __init__(self, *_, jobs):
            started.append(jobs)

        def run(self, names, on_result):
            for name in names:
                on_result(name, {"run": name})

    monkeypatch.setattr("gambol.jobs.sweep.SweepRunner", Runner)
    monkeypatch.setenv("GAMBOL_CORES", "4")
    assert run("train", ROBOT, "--seeds", 0, 1, 2, "--out", "robot", *flags(**PPO))[0] == 0
    assert lives() == ONCE
    run("train", ROBOT, "--sweep", "env_kwargs=length=5,length=6", "--out", "lengths", *flags(**PPO))
    assert lives() == ONCE * 3
    run("resume", "robot", "--env", ROBOT, "--jobs", 2)
    run("train", "Pendulum-v1", "--seeds", 0, 1, 2, "--out", "simulator", *flags(**PPO))
    assert started == [1, 1, 2, 3]


def test_resuming_replays_nothing_on_a_robot_and_says_how_to_ask(notices):
    crash(**SAC)
    Path("robot.log").unlink()
    resume(final_episodes=0, eval_every=0)
    assert len(calls("step")) == 96 - 32
    assert [entry["call"] for entry in calls()[:3]] == ["open", "reset", "step"]
    assert "--replay-cap 10000" in notices()[-1]
    assert all(following[1] == seen[1] + 1 for seen, _, following in stored_steps())


@pytest.mark.parametrize(
    ("env", "options", "asked"),
    [
        (Robot, PPO | SIMULATED, {"replay_cap": 100}),
        (Robot, SAC | SIMULATED | {"replay_cap": 100}, {}),
        ("Pendulum-v1", SAC | {"env_kwargs": {"max_episode_steps": 25}}, {}),
    ],
)
def test_a_simulator_or_a_user_who_asks_resumes_exactly_while_an_evaluation_waits(env, options, asked):
    alone = train(env, out="alone", eval_every=32, **options)
    crash(env, eval_every=32, **options)
    assert resume(env, **asked).results["weights_sha256"] == alone.results["weights_sha256"]
    assert rows("run") == rows("alone")


def test_a_finished_run_is_extended_exactly_although_evaluations_took_its_env():
    options = PPO | SIMULATED | {"replay_cap": 100, "eval_every": 32, "lr_schedule": "constant"}
    longer = train(**options | {"steps": 128})
    train(out="run", **options)
    assert resume(steps=128).results["weights_sha256"] == longer.results["weights_sha256"]


def test_a_simulators_actions_are_not_replayed_on_another_env():
    class Twin(Robot):
        observation_space = gymnasium.make("Pendulum-v1").observation_space
        action_space = gymnasium.make("Pendulum-v1").action_space

    crash("Pendulum-v1", **PPO)
    resume(Twin, final_episodes=0, eval_every=0)
    assert len(calls("step")) == 96 - 32


def test_nor_are_they_replayed_under_a_wrapper_of_the_users(notices):
    class Bridge(gymnasium.Wrapper):
        pass

    crash("Pendulum-v1", **PPO)
    resume(None, wrappers=[Bridge], final_episodes=0, eval_every=0)
    assert "may be a robot" in notices()[-1]


def test_a_lower_cap_holds_for_the_episodes_that_are_stored(notices):
    crash(Counter, **PPO | {"envs": 2})
    resume(Counter, replay_cap=0)
    assert "past --replay-cap" in notices()[-1]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"env_kwargs": {"fault": "raise", "at": 20}}, EnvError),
        ({"env_kwargs": {"fault": "raise", "at": 40}, "eval_every": 32}, EnvError),  # in an evaluation
        ({"env_kwargs": {"fault": "raise", "at": 100}, "eval_every": 0}, EnvError),  # in the closing one
        ({"env_kwargs": {"fault": "SIGINT", "at": 20}}, KeyboardInterrupt),
        ({"env_kwargs": {"fault": "render"}, "pixels": True}, InputError),
        ({"wrappers": ["NoSuchWrapper"]}, InputError),
        ({"envs": 2}, InputError),
        ({"tau": 0.1}, InputError),
        ({"callback": lambda _: 1 / 0}, ZeroDivisionError),
    ],
)
def test_the_env_is_closed_however_training_ends(options, error):
    with pytest.raises(error):
        train(**PPO | options)
    assert lives() == ONCE


def test_ctrl_c_ends_an_evaluation_at_once_and_it_is_made_up_for():
    with pytest.raises(Interrupted, match="Stopped and saved"):
        train(partial(Robot, fault="SIGINT", at=38), out="run", eval_every=32, **SAC | {"eval_episodes": 50})
    assert (lives(), len(calls("step"))) == (ONCE, 40 + 3)
    resume(steps=96)
    assert next(row["step"] for row in rows("run") if "eval/mean_reward" in row) == 48


def test_a_run_without_a_closing_evaluation_has_its_training_return_in_the_report(run):
    _, printed = run("train", ROBOT, "--out", "run", *flags(**PPO | {"final_episodes": 0, "eval_every": 0}))
    results = json.loads(Path("run/summary.json").read_text())["results"]
    whole_episodes = calls("step")[:91]
    assert results["return_mean"] is None
    assert results["training_return_mean"] == pytest.approx(sum(entry["reward"] for entry in whole_episodes) / 13)
    assert f"return in training  {results['training_return_mean']:.4g}" in printed
    assert "<dt>return in training</dt>" in Path("run/report.html").read_text()
