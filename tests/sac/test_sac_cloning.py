"""`--cloning`: SAC's actor imitates its demonstrations."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import stop_at, train
from toy_envs import AnySpaces

import gambol
from gambol.errors import InputError

SMALL = {"algo": "sac", "hidden": [16], "critic_hidden": [8], "batch_size": 32, "demos": "demos", "cloning": 2}


@pytest.fixture(autouse=True)
def _demonstrations(monkeypatch):
    """The rewards are noise, so only imitation can teach that the action is minus half the observation."""
    gambol.record(lambda seen: -seen / 2, AnySpaces, episodes=20, frames=False, out="demos", quiet=True)
    monkeypatch.setattr("gambol.algorithms.sac.algorithm._FIRST_CLONING_STEPS", 150)


def error(agent):
    seen = np.linspace(-0.8, 0.8, 9)[:, None]
    return np.abs(agent.predict(seen)[0] + seen / 2).max()


def test_the_actor_starts_as_a_clone_whatever_its_last_actions():
    assert error(train(AnySpaces, steps=1, n_steps=1, learning_rate=0.01, action_history=2, **SMALL)) < 0.1


def test_an_action_at_the_limit_on_change_counts_only_as_a_least_value(monkeypatch):
    """The demonstrator wants minus the observation, but may change by only 0.5 in a step. Observations jump about."""
    monkeypatch.setattr("gambol.algorithms.sac.algorithm._FIRST_CLONING_STEPS", 1000)
    space = spaces.Box(-1, 1, (1,))
    generator = np.random.default_rng(0)
    Path("limited").mkdir()
    for episode in range(20):
        seen = generator.uniform(-1, 1, (21, 1)).astype(np.float32)
        actions = np.zeros_like(seen)
        for step in range(20):
            actions[step] = np.clip(-seen[step], actions[step - 1] - 0.5, actions[step - 1] + 0.5)
        np.savez(f"limited/{episode}.npz", observation=seen, action=actions[:20], reward=np.zeros(20))
    options = SMALL | {"demos": "limited", "max_action_change": 0.25, "learning_rate": 0.01}
    agent = train(lambda: AnySpaces(space, space), steps=1, n_steps=1, **options)
    state = {"last_actions": np.float32([-0.7, 0.7]).reshape(2, 1, 1)}
    actions, _ = agent.predict(np.float32([[0.7], [-0.7]]), state)
    assert actions[:, 0] == pytest.approx([-0.7, 0.7], abs=0.15)  # Taken as exact, they give -0.44 and 0.25.


def test_an_actor_from_init_is_drawn_to_the_demonstrations_as_it_learns():
    assert error(train(AnySpaces, steps=1, out="parent", algo="sac", hidden=[16])) > 0.3
    options = {"init": "parent", "steps": 300, "updates_per_step": 2, "learning_rate": 0.01}
    assert error(train(AnySpaces, **SMALL | options | {"cloning": 50})) < 0.25


def test_a_cloning_run_resumes_exactly():
    whole = train(AnySpaces, **SMALL)
    train(AnySpaces, out="run", callback=stop_at(64), **SMALL)
    assert gambol.resume("run", env=AnySpaces, quiet=True).results["weights_sha256"] == whole.results["weights_sha256"]


def test_cloning_needs_demonstrations():
    with pytest.raises(InputError, match="without --demos"):
        train(AnySpaces, algo="sac", cloning=1)
