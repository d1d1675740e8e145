import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from helpers import ROOT, train
from toy_envs import AnySpaces

from gambol.spaces.tree import leaves, pick

SEEN = spaces.Dict(
    camera=spaces.Box(0, 255, (20, 17, 3), np.uint8),
    grid=spaces.MultiDiscrete(np.full((7, 7, 2), 3)),
    more=spaces.Tuple([spaces.Discrete(19, start=2), spaces.Box(-5, 9, (2, 2), np.float64)]),
)
DONE = spaces.Dict(
    force=spaces.Box(np.array([0, 1.0, -3]), np.array([0.01, 1, 90]), dtype=np.float64),
    gear=spaces.Discrete(3, start=-1),
    notch=spaces.Box(0, 9, (1,), np.int32),
    switches=spaces.MultiBinary(2),
)


def named(root, space, batch):
    return {".".join([root, *map(str, path)]): np.asarray(pick(batch, path)) for path, _ in leaves(space)}


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (partial(AnySpaces, SEEN, DONE), {"memory": "lstm", "prior": "RBF_1", "std": "CONT_FULL", "image_features": 8}),
        (partial(AnySpaces, action_space=spaces.Discrete(4)), {"memory": "gru"}),
    ],
)
def test_the_graph_matches_predict_over_whole_episodes(env, options):
    agent, generator = train(env, steps=32, **options), torch.Generator().manual_seed(0)
    for weights in agent.policy.parameters():
        weights.data += torch.randn(weights.shape, generator=generator) / weights.shape[-1] ** 0.5
    described = agent.export_onnx("policy.onnx")
    assert str(ROOT).encode() not in Path("policy.onnx").read_bytes()
    session, state = onnxruntime.InferenceSession("policy.onnx"), None
    batches, seen_actions = batch_space(agent.observation_space, 3), set()
    batches.seed(0)
    own = {
        name: np.zeros((3, *part["shape"]), np.float32)
        for name, part in described["inputs"].items()
        if "obs" not in name
    }
    for _ in range(80):
        actions, state = agent.predict(observations := batches.sample(), state)
        feed = named("observation", agent.observation_space, observations)
        feed = {name: array.astype(described["inputs"][name]["dtype"]) for name, array in feed.items()}
        found = dict(zip(described["outputs"], session.run(None, feed | own), strict=True))
        own = {name: found[f"next_{name}"] for name in own}
        for name, expected in named("action", agent.action_space, actions).items():
            np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=2e-3, strict=True)
            seen_actions.add(expected.tobytes())
        assert found["valid"].tolist() == [True] * 3
    assert len(seen_actions) > 3
    assert list(found)[-1] == "valid"
    check_bad_inputs(session, feed | own)


def check_bad_inputs(session, feed):
    """Spoil one entry of the middle row, in each input that can be spoilt."""
    names = [output.name for output in session.get_outputs()]
    clean = dict(zip(names, session.run(None, feed), strict=True))
    cases = [(name, value) for name in feed if feed[name].dtype.kind == "f" for value in (np.nan, -np.inf)]
    cases += [(name, value) for name in feed if feed[name].dtype == np.int64 for value in (-1, 10**6)]
    assert any(name.startswith("observation") for name, _ in cases)
    for name, value in cases:
        spoilt = feed[name].copy()
        spoilt.reshape(3, -1)[1, -1] = value
        found = dict(zip(names, session.run(None, feed | {name: spoilt}), strict=True))
        assert found["valid"].tolist() == [True, False, True]
        for output, array in found.items():
            assert np.isfinite(array).all()
            np.testing.assert_array_equal(array[::2], clean[output][::2])
            if output.startswith("next_") and name.startswith("observation"):
                np.testing.assert_array_equal(array[1], feed[output.removeprefix("next_")][1])


def test_the_example_drives_an_exported_policy_with_onnxruntime_alone(run):
    train("Pendulum-v1", prior="RBF_1", out="run", backend="torch")
    assert list(run("export", "run", "--onnx", "a.onnx", "--json")[1]["inputs"]) == ["observation", "history"]
    program = [sys.executable, "-X", "importtime", ROOT / "examples/onnx_robot.py", "a.onnx"]
    result = subprocess.run(program, capture_output=True, text=True, check=True)
    assert not {"torch", "gambol", "gymnasium"} & {line.split()[-1] for line in result.stderr.splitlines()}
    assert -2000 < float(result.stdout.split()[-1]) < 0
    assert "not an ONNX file" in run("export", "run", "--onnx", "run/config.json")[1]

    assert run("export", "run", "--onnx", "a.onnx")[0] == 0
    foreign = onnx.load("a.onnx")
    del foreign.metadata_props[:]
    for content in (foreign.SerializeToString(), b"my own notes"):
        Path("theirs.onnx").write_bytes(content)
        assert "gambol did not write it" in run("export", "run", "--onnx", "theirs.onnx")[1]
        assert Path("theirs.onnx").read_bytes() == content
