"""A world model as a batch of envs, the planner as an actor, and stages of another kind on the run loop."""

from functools import partial
from pathlib import Path

import numpy as np
import puck
import pytest
import torch

from gambol.actors.play import play
from gambol.config.world import JobOptions
from gambol.envs.local import LocalEnvs
from gambol.envs.simulator import Simulator
from gambol.envs.viewer import STATES, Viewer
from gambol.nets.tensors import to_arrays
from gambol.runs.checkpoint import WORLD, Header
from gambol.runs.folder import RunFolder
from gambol.runs.loop import Run, Schedule
from gambol.storage import encode_tree, read_tree
from gambol.world.mpc import PlannerActor
from gambol.world.process_group import SINGLE_PROCESS
from gambol.world.stages import Stage
from gambol.world.training import StagedTraining, StageSpec


@pytest.fixture(scope="module")
def world(data):
    return puck.shaken(puck.train(data, steps=2, state="observation", stride=2))


def make_envs(world, count, **options):
    rules = {"terminated": lambda observation, action: action[..., 0] > 0.6, "max_steps": 7}
    return world.as_envs(count, **rules, **options), rules


def recorded_start(world, state):
    """The one recorded context that ends in this state."""
    starts = world.provenance.starts
    (index,) = np.flatnonzero(np.isclose(starts["states"][:, 1], state, atol=1e-4).all(axis=1))
    return {"context": starts["frames"][index, :, 0], "state": starts["states"][index]}


@pytest.mark.parametrize("kind", ["video", "control"])
def test_each_row_of_a_batch_plays_as_a_single_env_whatever_the_others_do(world, data, kind):
    """The horizon is 3, so rows end and start in the middle of the others' windows."""
    if kind == "control":
        world = puck.shaken(puck.train_control(data, steps=2, state="observation", stride=2))
    envs, rules = make_envs(world, 4)
    singles = [world.as_env(**rules) for _ in range(4)]
    first = envs.reset(0)
    for env, image, state in zip(singles, first["image"], first["state"], strict=True):
        np.testing.assert_array_equal(env.reset(options=recorded_start(world, state.numpy()))[0]["image"], image)
    endings = np.zeros(2)
    for actions in np.random.default_rng(0).uniform(-1, 1, (20, 4, 4)).astype(np.float32):
        step = envs.step(torch.from_numpy(actions))
        endings += step.terminated.sum().item(), step.truncated.sum().item()
        for row, (env, action) in enumerate(zip(singles, actions, strict=True)):
            observation, reward, *flags, _ = env.step(action)
            assert [step.terminated[row], step.truncated[row]] == flags
            assert step.rewards[row].item() == pytest.approx(reward, abs=1e-3)
            np.testing.assert_allclose(step.final_observations["image"][row].int(), observation["image"], atol=1)
            if any(flags):
                env.reset(options=recorded_start(world, step.observations["state"][row].numpy()))
    assert endings.min() >= 2


def test_a_sampling_batch_goes_on_exactly_from_its_stored_state(world):
    envs, restored = (Simulator(make_envs(world, 3, temperature=1)[0], "the model") for _ in range(2))
    actions = torch.rand((12, 3, 4), generator=torch.Generator().manual_seed(0)) * 2 - 1
    envs.reset(1)
    for rows in actions[:5]:
        envs.step(rows)
    Path("state").write_bytes(encode_tree(envs.state_dict()))
    restored.reset(0)
    restored.load_state_dict(read_tree(Path("state")))
    for rows in actions[5:]:
        assert torch.equal(restored.step(rows).rewards, envs.step(rows).rewards)
        torch.testing.assert_close(restored.observations, envs.observations, rtol=0, atol=0)


def test_the_planner_replans_from_the_rest_of_its_plan_and_a_stride_takes_several_steps(world):
    calls = []

    class GoRight:
        def track(self, belief, recent, last_action):
            return (belief or 0) + 1

        def plan(self, recent, *, steps, last_action, warm_start, seed, belief):
            calls.append((np.diff(recent[STATES][:, 0]).item(), steps, len(warm_start), belief))
            return np.tile(np.float32([0.1, 0, 0.2, 0]), (steps, 1))

    env = puck.Puck(length=10)
    viewer = Viewer(env, "puck", world.network.layout.view)
    actor = PlannerActor(GoRight(), viewer, horizon=3, replan_every=2, steps=5, seed=0)
    (outcome,) = play(actor, LocalEnvs([env], "puck", one_episode=True), [0], step_limit=10)
    np.testing.assert_allclose(calls, [(0, 3, 0, 1), (0.9, 3, 1, 3), (0.9, 1, 1, 5)], atol=1e-6)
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
