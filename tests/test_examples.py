import subprocess
import sys

from helpers import ROOT


def test_the_own_env_example_learns_with_the_general_defaults():
    result = subprocess.run([sys.executable, ROOT / "examples/own_env.py"], capture_output=True, text=True, check=True)
    assert "preset   none" in result.stderr
    assert int(result.stdout.removeprefix("success rate: ").strip("%\n")) >= 90


def test_the_own_signal_example_crosses_the_lake():
    program = [sys.executable, ROOT / "examples/own_signal.py"]
    result = subprocess.run(program, capture_output=True, text=True, check=True)
    assert "rarity (strength 0.05)" in result.stderr
    assert result.stdout == "return: 1.0\n"


def test_the_grpo_example_learns_the_true_speed():
    result = subprocess.run(
        [sys.executable, ROOT / "examples/grpo_loop.py"], capture_output=True, text=True, check=True
    )
    assert abs(float(result.stdout.removeprefix("learnt speed: ")) - 2) < 0.15
