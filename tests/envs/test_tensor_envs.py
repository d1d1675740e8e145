"""Simulators that step tensors. `Clocks` pays NaN for an action that is illegal or outside its space."""

import runpy
from functools import partial

import numpy as np
import pytest
import torch
from fake_gpu import fake_gpu
from helpers import ROOT, crash_at, train, trainer
from tensor_envs import Clocks

import gambol
from gambol.episodes import open_episodes
from gambol.errors import EnvError, InputError

DRONES = f"{ROOT}/examples/tensor_drone.py:Drones"
BRIEF = {"envs": 6, "n_steps": 8, "steps": 144, "backend": "torch", "noise": "white"}
KEYS = ["log.count", "log.all", "wide"]
CASES = {
    "ppo": {"batch_size": 16, "n_epochs": 2, "log_info": KEYS, "clip_reward": 5.0, "action_rate_penalty": 1.0},
    "a2c": {"algo": "a2c", "normalize_advantage": True, "noise": "SHORTPINK", "prior": "RBF_1", "window": 3},
    "limits": {"n_epochs": 1, "max_action_change": 0.2, "action_history": 2, "env_kwargs": {"masks": True}},
    "camera": {"n_epochs": 1, "frame_stack": 2, "image_features": 4, "env_kwargs": {"camera": True}},
    "signals": {"algo": "a2c", "signals": ["curiosity", "rnd"], "fade_signals": True},
    "memory": {"n_epochs": 1, "memory": "gru", "memory_size": 4, "sequence_length": 3},
}


def untimed(metrics):
    return {tag: value for tag, value in metrics.items() if not tag.startswith("time/")}


def learnt(**options):
    """The weights and moments after a run, and its last metrics."""
    updates = []
    state = train(Clocks, callback=updates.append, **options).policy.state_dict()
    return torch.cat([tensor.flatten().float().cpu() for tensor in state.values()]), untimed(updates[-1])


@pytest.mark.parametrize("case", CASES)
def test_learning_on_a_gpu_equals_learning_from_arrays(case):
    """A wrapper sends the steps through the collector of plain envs, which is tested against Stable-Baselines3."""
    options = BRIEF | CASES[case] | {"final_episodes": 0}
    host_weights, host_metrics = learnt(wrappers=[lambda env: env], **options)
    with fake_gpu():
        gpu_weights, gpu_metrics = learnt(device="cuda", **options)
    torch.testing.assert_close(gpu_weights, host_weights, rtol=1e-4, atol=1e-5)
    assert gpu_metrics == pytest.approx(host_metrics, rel=1e-3, abs=1e-5)


def reads_of_an_update(**options):
    """What the host reads in the second update: in all, and from its first step of the simulator to its last."""
    marks = []

    class Watched(Clocks):
        def step(self, actions):
            marks.append(len(reads))
            return super().step(actions)

    with fake_gpu() as reads, trainer(Watched, device="cuda", **BRIEF | options) as run:
        run.advance()
        reads.clear()
        marks.clear()
        run.advance()
    return sum(read.values for read in reads), marks[-1]


@pytest.mark.parametrize("case", [case for case in CASES if case != "memory"])
def test_the_host_reads_nothing_in_a_step_and_no_more_for_more_envs(case):
    options = CASES[case] | ({} if "algo" in CASES[case] else {"batch_size": 10**6})
    few, many = (reads_of_an_update(envs=envs, **options) for envs in (100, 300))
    assert few == many
    assert few[1] == 0


def test_the_same_measure_sees_the_copies_that_a_wrapper_needs_and_a_notice_names_it(notices):
    few, many = (reads_of_an_update(envs=envs, algo="a2c", wrappers=[lambda env: env]) for envs in (10, 30))
    assert many[0] > 2 * few[0]
    assert few[1] > 8
    assert "is copied to the host, because --wrappers work on arrays" in notices()[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"algo": "sac", "steps": 48, "critic_hidden": [8], "updates_per_step": 0.1}, "sac keeps its steps there"),
        ({"noise": "SDE", "algo": "a2c"}, "the noise SDE follows each step"),
        ({"device": "cpu", "env_kwargs": {"device": "cuda"}, "algo": "a2c"}, "give --device cuda:0"),
    ],
)
def test_what_needs_the_host_still_trains_and_says_so(options, cause, notices):
    with fake_gpu():
        train(DRONES, **BRIEF | {"device": "cuda", "final_episodes": 0} | options)
    assert cause in notices()[0]


def test_a_time_limit_is_bootstrapped_from_the_final_observation_and_a_termination_is_not():
    with trainer(Clocks, **BRIEF, gamma=0.5, gae_lambda=0, normalize_reward=False, normalize_obs=False) as run:
        run.policy.values = lambda features: 10 * features[:, :1]  # the count
        rollout = run.placement.collect()
        targets = run.placement._learner.prepare(rollout, rollout.rewards[..., None]).targets.view(8, 6)
    counts = torch.arange(8)[:, None] % torch.tensor([3, 4, 5, 3, 4, 5]) + 1
    dies = counts == torch.tensor([0, 4, 0, 3, 0, 5])
    torch.testing.assert_close(targets, rollout.rewards.float() + 5 * counts * ~dies)


def resumed(**options):
    """The last metrics of a run that is stopped and resumed. Both parts end abruptly, which spares their reports."""
    updates = []
    with pytest.raises(SystemExit):
        train(Clocks, out="run", checkpoint_every=48, callback=crash_at(96), **options)
    with pytest.raises(SystemExit):
        gambol.resume("run", env=Clocks, callback=[updates.append, crash_at(144)], quiet=True)
    return untimed(updates[-1])


@pytest.mark.parametrize("where", [{}, {"envs": 1, "n_steps": 16, "replay_cap": 9}], ids=["device", "host"])
def test_resuming_is_exact_in_the_middle_of_episodes(where, notices):
    options = BRIEF | CASES["limits"] | {"frame_stack": 2, "prior": "RBF_1", "final_episodes": 0} | where
    assert resumed(**options) == learnt(**options)[1]
    assert not notices()


def test_without_a_state_a_resumed_run_starts_new_episodes(notices):
    resumed(env_kwargs={"stores": False}, algo="a2c", **BRIEF)
    assert "new episodes in 6 of 6 envs: the simulator has no state_dict" in notices()[0]


def spoil(name, value, field=None):
    def fault(parts, at):
        holder, key = (parts, name) if field is None else (parts[name], field)
        holder[key] = value(holder[key]) if callable(value) else holder[key].masked_fill(at.view_as(holder[key]), value)

    return fault


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (spoil("rewards", torch.inf), "env 1, step 2 of its episode: the reward is not a finite"),
        (spoil("observations", torch.nan, "count"), r"env 1, step 2 .*observation\['count'\] is not finite after it"),
        (spoil("observations", 99, "side"), r"env 1, step 2 .*observation\['side'\] lies outside its space"),
        (spoil("observations", torch.Tensor.float, "side"), "is of torch.float32, but its space is of int64"),
        (spoil("rewards", lambda rewards: rewards[:, None]), r"rewards has shape \(6, 1\), not \(6,\)"),
        (spoil("terminated", torch.Tensor.cpu), "terminated is on cpu, but the env's device is cuda:0"),
        (spoil("truncated", torch.Tensor.tolist), "truncated is list, not a tensor"),
        (spoil("final_observations", lambda _: None), "of final_observations is missing"),
        (lambda *_: 1 / 0, "step raised ZeroDivisionError"),
    ],
)
def test_a_fault_is_named(fault, message):
    with fake_gpu(), pytest.raises(EnvError, match=message):
        train(partial(Clocks, device="cuda", fault=fault), device="cuda", **BRIEF)


def test_what_cannot_apply_is_refused_with_the_alternative():
    with pytest.raises(InputError, match="hold the action inside the env"):
        train(Clocks, action_repeat=2)
    with pytest.raises(InputError, match="put the camera into the env's observations"):
        train(Clocks, pixels=True)
    with pytest.raises(InputError, match="must set its num_envs"):
        train(lambda: Clocks(0))


def test_a_ready_simulator_trains_is_evaluated_and_stays_open():
    env = Clocks(20)
    env.close = pytest.fail
    agent = train(env, **BRIEF | {"envs": 20, "algo": "a2c"})
    assert gambol.evaluate(agent, env, episodes=3)["length_mean"] == 4


def test_a_recording_holds_the_true_final_observations(notices):
    gambol.record(None, partial(Clocks, 4, masks=True), episodes=2, out="data", quiet=True)
    with np.load("data/episode_000001.npz") as episode:
        assert episode["observation/count"][:, 0].tolist() == [0, 1, 2, 3]
        assert episode["truncated"].tolist() == [False, False, True]
        paid = episode["action/door"] - np.abs(episode["action/force"] - 1).mean(axis=1)
        np.testing.assert_allclose(episode["reward"], paid)
    assert open_episodes("data")[0].frames["image"][:, 0, 0, 0].tolist() == [0, 50, 100, 100]
    assert "last frame repeats the one before it" in notices()[0]


def test_the_example_learns_to_hover_on_the_path_that_a_gpu_takes():
    drones = runpy.run_path(ROOT / "examples/tensor_drone.py")["Drones"]
    options = {"envs": 256, "n_steps": 32, "batch_size": 1024, "n_epochs": 4, "learning_rate": 3e-3, "noise": "white"}
    agent = gambol.train(drones, steps=100_000, backend="torch", eval_every=0, final_episodes=10, quiet=True, **options)
    assert agent.results["return_mean"] > 60  # of at most 100; a drone that holds still earns about 25
