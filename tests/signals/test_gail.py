import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from formats import write_minari
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from helpers import crash_at, train
from toy_envs import AnySpaces, Match, Walk

import gambol
from gambol.errors import InputError
from gambol.signals import GAIL, Transitions

record = partial(gambol.record, out="demos", frames=False, quiet=True)


def test_the_reward_approaches_that_of_the_optimal_discriminator():
    """The expert takes action 1 in 80% of the steps, and the agent in half: D = p / (p + ½)."""
    spaces, turns = (Discrete(1), Discrete(2)), iter([1, 1, 1, 1, 0] * 20)
    record(lambda _: next(turns), AnySpaces(*spaces), steps=100)
    gail = GAIL(*spaces, demos="demos", gradient_penalty=0, normalize=False, learning_rate=1e-3, batch_size=4000)
    batch = Transitions(torch.zeros(4000).long(), torch.arange(4000) % 2, torch.zeros(4000).long())
    assert not gail.score(batch).scaled.any()
    for _ in range(150):
        gail.update(batch)
    assert gail.score(batch).scaled[:2].tolist() == pytest.approx(np.log([1 + 0.2 / 0.5, 1 + 0.8 / 0.5]), abs=0.03)


def test_a_policy_imitates_what_the_envs_reward_would_punish():
    def contrary(side):
        return {"side": 11 - side, "force": np.full(2, 17.0 - 2 * side)}

    record(contrary, Match, steps=40)
    signals = ["gail:demos=demos,epochs=8,gradient_penalty=0.01", "extrinsic:strength=0"]
    agent = train(Match, signals=signals, steps=6000, envs=8, hidden=[32], n_epochs=2, lr=2e-3, lr_schedule="linear")
    for side in (7, 8):
        action = agent.predict(side)[0]
        assert action["side"] == contrary(side)["side"]
        np.testing.assert_allclose(action["force"], contrary(side)["force"], atol=0.9)


def test_resuming_is_exact_finds_moved_demonstrations_and_notices_others():
    folder = "my demos, it's (1"
    record(None, Walk, steps=50, out=folder)
    options = {"signals": {"gail": {"demos": folder}}, "checkpoint_every": 32}
    with pytest.raises(SystemExit):
        train(Walk, out="run", callback=crash_at(96), **options)
    alone = train(Walk, **options).results["weights_sha256"]
    shutil.move(folder, "moved")
    record(None, Walk, steps=50, seed=1, out=folder)
    with pytest.raises(InputError, match="not those that gail has learnt from"):
        gambol.resume("run", env=Walk)
    assert gambol.resume("run", env=Walk, signals="gail:demos=moved", quiet=True).results["weights_sha256"] == alone


def test_demonstrations_may_hold_cameras_and_come_from_minari():
    seen = Dict(eyes=Tuple([Box(0, 255, (64, 64, 3), np.uint8)]), joints=Box(0, 99, (1,)))
    acted, rows = Tuple([Box(0, 99, (1,)), Discrete(99)]), []
    Path("unity.yaml").write_text(
        f"reward_signals: {{gail: {{demo_path: {write_minari(Path('demos'), 'hdf5')}, use_actions: true}}}}"
    )
    train(lambda: AnySpaces(seen, acted), config="unity.yaml", steps=320, callback=rows.append)
    assert rows[-1]["signals/gail/reward"] == pytest.approx(rows[-1]["signals/gail/raw_reward"])
    assert rows[-1]["Policy/GAIL Expert Estimate"] > rows[-1]["Policy/GAIL Policy Estimate"]


@pytest.mark.parametrize(
    ("env", "signal", "message"),
    [
        (Walk, "gail", "gail:demos=FOLDER"),
        (Walk, "gail:demos=absent", "found no file or folder"),
        ("CartPole-v1", "gail:demos=demos", r"observations are .*\(4,\).*\(2,\)"),
        (partial(AnySpaces, Walk.observation_space, Discrete(2)), "gail:demos=demos", r"actions are .*\(\).*\(2,\)"),
    ],
)
def test_demonstrations_that_do_not_fit_are_refused(env, signal, message):
    record(None, Walk, steps=20)
    with pytest.raises(InputError, match=message):
        train(env, signals=signal)
