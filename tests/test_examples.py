import runpy
import subprocess
import sys
from argparse import Namespace

import numpy as np
from helpers import ROOT
from PIL import Image
from scenes import scene

import gambol
from gambol.episodes import open_episodes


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


def test_the_pusht_example_records_a_walk_that_moves_the_block():
    subprocess.run([sys.executable, ROOT / "examples/pusht.py", "data", "--steps=300", "--goal=goal.png"], check=True)
    episodes = open_episodes("data")
    assert episodes.size == Image.open("goal.png").size == (64, 64)
    moves = np.concatenate([np.abs(np.diff(episode.states[:, 2:4], axis=0)).max(axis=1) for episode in episodes])
    assert (moves > 0.5).mean() > 0.2


def test_the_demos_script_moves_the_block_and_its_tasks_need_a_push(capsys):
    example = runpy.run_path(ROOT / "examples/push_to_goal.py")
    seed, goal = next(example["tasks"](0))
    for act_in, expected in ((lambda table: example["poking"](table, seed), 1), (lambda _: np.copy, 0)):
        table = example["Table"](goal)
        pusher, _ = table.reset(seed=seed)
        act = act_in(table)
        is_success = is_over = False
        while not (is_success or is_over):
            pusher, _, is_success, is_over, _ = table.step(act(pusher))
        assert is_success == expected

    example["record"](Namespace(out="data", steps=150, seed=0))
    gambol.train_world("data", kind="control", state="observation", steps=2, clips=2, quiet=True).save("model")
    example["plan"](Namespace(model="model", tasks=1, seed=0, video="plans.gif"))
    assert "reached their goal in 0 of 1 tasks" in capsys.readouterr().out
    assert Image.open("plans.gif").size == (256, 256)


def test_the_flow_example_learns_from_pasted_labels():
    np.savez("scene.npz", image=scene(0, frames=32)[0])
    program = [sys.executable, ROOT / "examples/optical_flow.py", "scene.npz", "--steps=120"]
    lines = subprocess.run(program, capture_output=True, text=True, check=True).stdout.splitlines()
    still, learnt = (float(line.split()[-1]) for line in lines)
    assert learnt < still / 2


def test_in_the_bare_loop_pink_noise_reaches_the_flag_and_learns():
    train = runpy.run_path(ROOT / "examples/bare_loop.py")["train"]
    first, last = train("pink")
    assert train("white", updates=1)[0] < first < 0.9 < last
