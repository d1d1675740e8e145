"""A world model as a batch of envs, the planner as an actor, and stages of another kind on the run loop."""

from functools import partial
from pathlib import Path

import numpy as np
import puck
import pytest
import torch

from gambol.actors.play import play
from gambol.config.world import ControlOptions, JobOptions
from gambol.nets.tensors import to_arrays
from gambol.runs.checkpoint import WORLD, Header
from gambol.runs.folder import RunFolder
from gambol.runs.loop import Run, Schedule
from gambol.storage import encode_tree, read_tree
from gambol.world.env_batch import WorldEnvs
from gambol.world.model_view import STATES, ModelView
from gambol.world.mpc import PlannerActor
from gambol.world.process_group import SINGLE_PROCESS
from gambol.world.stages import Stage
from gambol.world.task import ImaginedTask
from gambol.world.training import StagedTraining, StageSpec


@pytest.fixture(scope="module")
def world(data):
    return puck.shaken(puck.train(data, steps=2, state="observation", stride=2))


def make_envs(world, count, **options):
    rules = {"terminated": lambda observation, action: action[0] > 0.6, "max_steps": 7}
    return WorldEnvs(ImaginedTask(world.network, world.provenance.starts, **rules), count, **options), rules


def recorded_start(world, state):
    """The one recorded context that ends in this state."""
    starts = world.provenance.starts
    (index,) = np.flatnonzero(np.isclose(starts["states"][:, 1], state, atol=1e-4).all(axis=1))
    return {"context": starts["frames"][index, :, 0], "state": starts["states"][index]}


def test_each_row_of_a_batch_plays_as_a_single_env_whatever_the_others_do(world):
    """The horizon is 3, so rows end and start in the middle of the others' windows."""
    envs, rules = make_envs(world, 4)
    singles = [world.as_env(**rules) for _ in range(4)]
    first = [env.reset(seed=seed)[0] for seed, env in enumerate(singles)]
    np.testing.assert_array_equal(envs.reset(range(4))["observation['image']"], [each["image"] for each in first])
    endings = np.zeros(2)
    for actions in np.random.default_rng(0).uniform(-1, 1, (20, 4, 4)).astype(np.float32):
        step = envs.step(actions)
        endings += step.terminated.sum(), step.truncated.sum()
        for row, (env, action) in enumerate(zip(singles, envs.action_layout.to_list(actions), strict=True)):
            observation, reward, *flags, _ = env.step(action)
            assert [step.terminated[row], step.truncated[row]] == flags
            assert step.rewards[row] == pytest.approx(reward, abs=1e-4)
            np.testing.assert_allclose(
                step.final_observations["observation['image']"][row], observation["image"], atol=1
            )
            if any(flags):
                env.reset(options=recorded_start(world, step.observations["observation['state']"][row]))
    assert endings.min() >= 2


def test_a_sampling_batch_goes_on_exactly_from_its_stored_state(world):
    (envs, _), (restored, _) = (make_envs(world, 3, temperature=1) for _ in range(2))
    actions = np.random.default_rng(0).uniform(-1, 1, (12, 3, 4)).astype(np.float32)
    envs.reset([1, 2, 3])
    last = [envs.step(rows) for rows in actions[:5]][-1]
    Path("state").write_bytes(encode_tree(envs.state_dict()))
    np.testing.assert_equal(
        restored.load_state_dict(read_tree(Path("state")), [0, 0, 0]).observations, last.observations
    )
    for rows in actions[5:]:
        expected, found = envs.step(rows), restored.step(rows)
        np.testing.assert_equal((found.observations, found.rewards), (expected.observations, expected.rewards))


def test_the_planner_replans_from_the_rest_of_its_plan_and_a_stride_takes_several_steps(world):
    calls = []

    class GoRight:
        def plan(self, recent, *, steps, last_action, warm_start, seed):
            calls.append((np.diff(recent[STATES][:, 0]).item(), steps, len(warm_start)))
            return np.tile(np.float32([0.1, 0, 0.2, 0]), (steps, 1))

    env = puck.Puck()
    view = ModelView(env, "puck", world.network.layout, max_steps=5)
    actor = PlannerActor(GoRight(), ControlOptions(steps=5, replan_every=2), horizon=3, seed=0)
    (outcome,) = play(actor, view, [0], step_limit=5)
    np.testing.assert_allclose(calls, [(0, 3, 0), (0.9, 3, 1), (0.9, 1, 1)], atol=1e-6)
    start = puck.Puck().reset(seed=0)[0][0]
    assert outcome.total_reward == pytest.approx((start + np.cumsum([0.3, 0.6] * 5)).sum() / puck.SIDE)


class Fit(Stage):
    """Moves one layer's output for an input of 1 towards a target."""

    name = "fit"

    def __init__(self, layer, target):
        super().__init__(layer, learning_rate=0.1, process_group=SINGLE_PROCESS)
        self._loss = lambda: (layer(torch.ones(1)) - target).square().sum()

    def update(self, random, progress):
        self._loss().backward()
        return self._optimizer_step(progress)

    def validate(self, count):
        return {"loss": self._loss().item()}


def test_stages_of_another_model_need_no_loop_of_their_own():
    torch.manual_seed(0)
    network = torch.nn.ModuleList([torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)])
    header, folder = Header(WORLD, "data", {}), RunFolder(Path("run"))
    training = StagedTraining(
        network,
        [StageSpec(partial(Fit, network[0], 2), ends_at=0.5), StageSpec(partial(Fit, network[1], -2), ends_at=1)],
        model_state=lambda is_whole: {"weights": to_arrays(network.state_dict()), "is_whole": is_whole},
        header=header,
        options=JobOptions(steps=160),
        validation_clips=1,
        process_group=SINGLE_PROCESS,
    )
    with Run(folder, header, Schedule(log_steps=20)).opened() as run:
        training.learn(run, lambda *_: None)
    assert [layer(torch.ones(1)).item() for layer in network] == pytest.approx([2, -2], abs=0.1)
    assert (folder.read_latest()[1].step, folder.read_best()[1].components["world"]["is_whole"]) == (160, True)
