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


@pytest.mark.parametrize(
    ("default", "own", "width"),
    [
        (None, "{}", 128),
        (None, "{encoding_size: 32}", 32),
        (None, "{encoding_size: 32, network_settings: {hidden_units: 16}}", 16),
        (None, "{encoding_size: 32, network_settings: {normalize: true}}", 128),
        (None, "{encoding_size: null, network_settings: {hidden_units: 16, memory: null}}", 16),
        ("{encoding_size: 8}", "{strength: 0.5}", 8),
        ("{encoding_size: 8}", "{network_settings: {hidden_units: 16}}", 16),
        ("{strength: 0.5}", "{encoding_size: 32}", 128),
    ],
)
def test_the_width_is_the_one_that_ml_agents_takes(default, own, width, notices):
    defaults = "null" if default is None else f"{{reward_signals: {{rnd: {default}}}}}"
    text = f"default_settings: {defaults}\nbehaviors: {{Maze: {{reward_signals: {{rnd: {own}}}}}}}\n"
    Path("unity.yaml").write_text(text)
    (spec,) = added(read_config_file("unity.yaml")["signals"].value)
    assert (spec.settings["encoding_size"], spec.settings["learning_rate"]) == (width, 1e-4)
    is_ignored = "encoding_size: 32" in own and width != 32
    assert any("encoding_size is left out" in text for text in notices()) == is_ignored


def test_debug_is_left_out_only_of_ml_agents_files(notices):
    Path("unity.yaml").write_text(BLOCK + "debug: false\n")
    assert read_config_file("unity.yaml")["gamma"].value == 0.95
    assert notices()[0].endswith("leaves out debug.")
    Path("ours.yaml").write_text("debug: false\n")
    with pytest.raises(InputError, match="unknown option 'debug'"):
        read_config_file("ours.yaml")


@pytest.mark.parametrize(("beside", "gamma"), [("", 0.99), ("gamma: 0.5", 0.5)])
def test_the_discount_is_ml_agents_default_unless_the_file_gives_one(beside, gamma):
    Path("unity.yaml").write_text("reward_signals: {extrinsic: {strength: 1.0}}\n" + beside)
    assert read_config_file("unity.yaml")["gamma"].value == gamma
