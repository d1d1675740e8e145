"""`--cloning`: SAC's actor imitates its demonstrations."""

import numpy as np
import pytest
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
