"""A user's own torch encoder."""

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import TINY, TOYS, flags, stop_at, train
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor
from torch import nn
from toy_envs import AnySpaces, Walk

import gambol
from gambol.errors import InputError

SAC = {"algo": "sac", "critic_hidden": [8], "batch_size": 8, "learning_starts": 32}
FILE = """
from pathlib import Path

from torch import nn

Path("imported").touch()


class Net(nn.Module):
    def __init__(self, space, width=3):
        super().__init__()
        self.layer = nn.Linear(space["position"].shape[0], width)

    def forward(self, observation):
        return self.layer(observation["position"]).tanh()
"""


class Net(nn.Module):
    def __init__(self, space, width=5):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 4))
        self.layers[-1].requires_grad_(requires_grad=False)
        self.unused = nn.Linear(1, 1)

    def forward(self, observation):
        return self.layers(observation["position"])


def test_an_extractor_of_stable_baselines3_gets_what_it_would_get_there():
    seen = spaces.Dict(
        camera=spaces.Box(0, 255, (36, 40, 3), np.uint8), gear=spaces.Discrete(3), joints=spaces.Box(-1, 1, (2, 3))
    )
    agent = train(partial(AnySpaces, seen), encoder=CombinedExtractor, normalize_obs=False, steps=32)
    module = agent.policy.trunk.user_encoder.module
    inputs = []
    module.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    observation = seen.sample()
    agent.predict(observation)
    theirs = observation | {"camera": observation["camera"].transpose(2, 0, 1)}
    expected = preprocess_obs(
        {key: torch.as_tensor(value)[None] for key, value in theirs.items()}, module._observation_space
    )
    torch.testing.assert_close(inputs[0], expected)


@pytest.mark.parametrize("options", [{"memory": "gru", "prior": "RBF_1"}, SAC | {"max_action_change": 0.2}])
def test_it_learns_follows_the_seed_and_resumes_exactly(options):
    global_state = torch.get_rng_state()
    whole = train(Walk, encoder=Net, **options)
    assert torch.equal(global_state, torch.get_rng_state())
    early = train(Walk, encoder=Net, out="run", callback=stop_at(32), **options)
    other = train(Walk, encoder=Net, seed=1, **options | {"steps": 1})
    whole_layers, early_layers, other_layers = (
        a.policy.trunk.user_encoder.module.layers for a in (whole, early, other)
    )
    assert not torch.equal(whole_layers[0].weight, early_layers[0].weight)
    assert torch.equal(whole_layers[-1].weight, early_layers[-1].weight)
    assert not torch.equal(whole_layers[-1].weight, other_layers[-1].weight)
    with pytest.raises(InputError, match="runs no code"):
        gambol.resume("run", env=Walk)
    resumed = gambol.resume("run", env=Walk, encoder=Net, quiet=True)
    assert resumed.results["weights_sha256"] == whole.results["weights_sha256"]
    assert train(Walk, init="run", encoder=Net, steps=1).options["encoder"] == "CUSTOM"
    with pytest.raises(InputError, match=r"not the one.*layers.0.weight is \(6, 2\)"):
        gambol.load("run", encoder=partial(Net, width=6))


def test_every_command_asks_for_it_again_and_none_imports_it(run):
    Path("net.py").write_text(FILE)
    env = f"{TOYS}:Walk"
    assert run("train", env, "--out", "run", *flags(**TINY, envs=2, encoder="net.py:Net:width=4"))[0] == 0
    Path("imported").unlink()
    Path("net.py").rename("moved.py")
    stored = Path("run/config.json")
    stored.write_text(stored.read_text().replace("net.py", "moved.py"))
    commands = [
        ["eval", "run", "--env", env, "--episodes", 1],
        ["record", "run", "--env", env, "--steps", 5, "--no-frames", "--out", "data"],
        ["export", "run", "--onnx", "policy.onnx"],
        ["resume", "run", "--env", env, "--steps", 128],
    ]
    for words in [*commands, ["train", env, "--init", "run"]]:
        status, message = run(*words)
        assert (status, "--encoder" in message, "Net:width=4" in message) == (2, True, True), message
    assert not Path("imported").exists()
    assert "arguments cannot change" in run(*commands[0], "--encoder", "moved.py:Net")[1]

    expected, _ = gambol.load("run", encoder="moved.py:Net:width=4").predict({"position": np.ones(2)})
    for words in commands:
        status, message = run(*words, "--encoder", "moved.py:Net:width=4")
        assert status == 0, message
    action, _ = onnxruntime.InferenceSession("policy.onnx").run(
        None, {"observation.position": np.ones((1, 2), np.float32)}
    )
    np.testing.assert_allclose(action[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("Net", "encoder.py:MyEncoder"),
        ("missing.py:Net", "no file"),
        (nn.Identity(), "a class, or a function"),
        (lambda space: "text", "must be a torch.nn.Module"),
        (lambda space: nn.Linear(9, 3), "cannot make the encoder: RuntimeError"),
        (lambda space: nn.Flatten(0), r"\(batch, features\).*\(2,\)"),
    ],
)
def test_a_bad_encoder_is_refused_before_anything_is_written(encoder, message):
    with pytest.raises(InputError, match=message):
        train(AnySpaces, encoder=encoder, out="run")
    assert not Path("run").exists()


def test_an_encoder_without_weights_will_do_for_sac():
    assert train(AnySpaces, encoder=lambda space: nn.Flatten(), **SAC).results["backend"] == "torch"
