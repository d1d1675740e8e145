"""Stored policies with a limit, last actions, a hold, masks and an encoder go on acting as they did."""

import json

import numpy as np
import pytest
from helpers import ROOT
from torch import nn

import gambol

SAMPLES = ROOT / "tests/samples/format-1/controls"
ENCODERS = {"ppo": None, "sac": lambda space: nn.Linear(1, 3), "masks": None}


def first_actions(name):
    agent = gambol.load(SAMPLES / f"{name}.safetensors", encoder=ENCODERS[name])
    assert agent.policy.has_seen_masks == (name == "masks")
    state = None
    actions = []
    for t in range(6):
        masks = np.arange(5) != t if name == "masks" else None
        action, state = agent.predict(np.float32([t]), state, action_masks=masks)
        actions.append(action.tolist())
    return actions


@pytest.mark.parametrize("name", ENCODERS)
def test_the_samples_of_format_1_act_as_they_did(name):
    expected = json.loads((SAMPLES / "expected.json").read_text())
    np.testing.assert_allclose(first_actions(name), expected[name], atol=1e-3)
