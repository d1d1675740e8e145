from pathlib import Path

import pytest
from helpers import train

from gambol.config.files import read_config_file
from gambol.config.signals import added
from gambol.errors import InputError

BLOCK = """\
reward_signals:
  extrinsic:
    gamma: 0.95
    strength: 1.0
  curiosity:
    strength: 0.02
    gamma: 0.9
    encoding_size: 16
    learning_rate: 1e-4
"""


def indented(text, spaces):
    return "".join(" " * spaces + line for line in text.splitlines(keepends=True))


FORMS = {
    "alone": BLOCK,
    "behaviors": "behaviors:\n  Maze:\n    trainer_type: ppo\n    max_steps: 1.0e7\n" + indented(BLOCK, 4),
    "before behaviors": "Maze:\n  trainer: ppo\n" + indented(BLOCK, 2),
    "network_settings": BLOCK.replace("encoding_size: 16", "network_settings: {hidden_units: 16}"),
    "over defaults": "default_settings:\n"
    + indented(BLOCK.replace("0.02", "0.5"), 2)
    + "behaviors:\n  Maze:\n    reward_signals: {curiosity: {strength: 0.02}}\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_writing_the_block_selects_the_raw_form(form):
    Path("unity.yaml").write_text(FORMS[form])
    seen = []
    options = train("CartPole-v1", config="unity.yaml", callback=seen.append).options
    (spec,) = added(options["signals"])
    wanted = {"strength": 0.02, "gamma": 0.9, "encoding_size": 16, "learning_rate": 1e-4, "normalize": False}
    assert (spec.name, options["gamma"]) == ("curiosity", 0.95)
    assert spec.settings.items() >= wanted.items()
    assert seen[-1]["signals/curiosity/reward"] == pytest.approx(0.02 * seen[-1]["signals/curiosity/raw_reward"])


def test_what_is_not_read_is_named(notices):
    Path("unity.yaml").write_text(FORMS["behaviors"] + "noise: pink\n")
    assert read_config_file("unity.yaml")["noise"].value == "PINK"
    assert notices() == [
        "unity.yaml: gambol reads only ML-Agents' reward signals, and leaves out trainer_type, max_steps."
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BLOCK.replace("curiosity", "curiousity"), "unity.yaml: reward_signals.*curiosity"),
        (BLOCK.replace("0.02", "0,02"), "unity.yaml.*strength.*comma"),
        (BLOCK.replace("encoding_size", "encoding"), "unity.yaml.*encoding_size"),
        (BLOCK + "gamma: 0.5\n", "gamma"),
        ("reward_signals: [curiosity]", "keys with values"),
        ("behaviors: {Maze: {trainer_type: ppo}}", "there are none"),
        (FORMS["behaviors"] + "  Other:\n    reward_signals: {rnd: {}}\n", "maze and other have different"),
    ],
)
def test_a_bad_block_is_named(text, message):
    Path("unity.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config_file("unity.yaml")
