import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from forked import command
from formats import frames_of, write_npz, write_video
from helpers import train
from PIL import Image

from gambol.episodes import open_episodes
from gambol.motion import MotionReward


def test_record_and_inspect_agree_for_an_env_and_for_a_run():
    train("Pendulum-v1", out="run")
    for source, out in (("Pendulum-v1", "noise"), ("run", "policy")):
        recorded = json.loads(command("record", source, "--steps", 30, "--size", 24, "--out", out, "--json").stdout)
        found = json.loads(command("inspect", out, "--json").stdout)
        assert recorded.items() >= {"episodes": 1, "frames": 31}.items()
        assert found.items() >= {"episodes": 1, "frames": 31, "height": 24, "width": 24, "action_dim": 1}.items()


def test_inspect_draws_a_sheet_and_checks_every_file(run):
    write_npz(Path("data"), save=np.savez)
    assert "3, of 5 to 9 frames" in run("inspect", "data", "--sheet", "sheet.png", "--check")[1]
    assert np.asarray(Image.open("sheet.png"))[100, 10].tolist() == [255] * 3  # the first stripe of frame 1
    content = bytearray(Path("data/episode 11.npz").read_bytes())
    content[50_000] ^= 1
    Path("data/episode 11.npz").write_bytes(content)
    assert run("inspect", "data")[0] == 0
    status, error = run("inspect", "data", "--check")
    assert (status, "episode 11.npz is truncated or damaged" in error) == (2, True)


def test_a_sheet_replaces_an_earlier_sheet_but_no_other_picture(run):
    write_npz(Path("data"))
    Image.new("RGB", (4, 4)).save("mine.png")
    assert [run("inspect", "data", "--sheet", name)[0] for name in ("sheet.png", "sheet.png", "mine.png")] == [0, 0, 2]
    assert Image.open("mine.png").size == (4, 4)


def test_score_equals_the_reward_however_the_video_is_cut_into_windows(run, monkeypatch):
    rng = np.random.default_rng(0)
    truth = np.stack([np.roll(frames_of(1)[0], 3 * t, axis=1) for t in range(9)])
    guesses = (truth * rng.uniform([[0.5], [0.9]], 1, (2, truth.size)).reshape(2, *truth.shape)).astype(np.uint8)
    np.savez("truth.npz", image=truth)
    np.savez("poor.npz", prediction=guesses[0].transpose(0, 3, 1, 2))
    Path("good").mkdir()
    for t, frame in enumerate(guesses[1]):
        Image.fromarray(frame).save(f"good/{t}.png")
    true, candidates = (torch.tensor(x).movedim(-1, -3) / 255 for x in (truth, guesses))
    parts = (reward := MotionReward("ssim", beta=2)).components(candidates[:, 3:], true[3:], true[2])
    expected = {name: parts[name].mean(dim=1) for name in ("mae", "roi_mae", "delta_loss")}
    expected |= {
        "reward": reward.combine(parts),
        "psnr": (-10 * (candidates - true)[:, 3:].square().mean(dim=(2, 3, 4)).log10()).mean(dim=1),
    }
    for window in (2**21, 3 * 64 * 64 * 4, 1):
        monkeypatch.setattr("gambol.motion.scoring._WINDOW_PIXELS", window)
        scores = run("score", "truth.npz", "poor.npz", "good", "--context", 3, "--beta", 2, "--json")[1]["scores"]
        for name, column in expected.items():
            assert [found[name] for found in scores] == pytest.approx(column.tolist(), rel=1e-5)


def test_score_prints_a_table_and_films_the_regions(run):
    path = write_video(Path("[red]truth.mp4"), frames_of(1))
    printed = run("score", path, path, "--video", "regions.mp4")[1]
    assert printed.splitlines()[1].split() == ["[red]truth.mp4", *["0.00000"] * 5, "100.00"]
    assert open_episodes("regions.mp4").lengths == [7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("score long.npz short.npz", "short.npz has 5 frames, and the truth has 9"),
        ("score long.npz small.npz", "32×32, and the truth of 64×64. --size"),
        ("score long.npz data", "3 episodes, and the truth has 1"),
        ("score short.npz short.npz --context 5", "longer than the context"),
        ("score long.npz long.npz --perceptual lpips", "lpips-"),
        ("score long.npz long.npz --perceptual lpips-alex", "--weights"),
        ("score long.npz long.npz --size 8 --video x.mp4", "at least 11 pixels"),
        ("score long.npz two.npz", "the truth's camera is image, and two.npz has left, right"),
        ("score long.npz", "PREDICTION"),
        ("inspect absent", "found no file or folder absent"),
        ("inspect data --sheet data/sheet.png", "within the data"),
        ("inspect data --sheet sheet.txt", ".png"),
        ("record Pendulum-v1 --checkpoint best", "apply to a run"),
        ("record Pendulim-v1", "Pendulum-v1"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(run, arguments, message):
    for name, frames in (("long", frames_of(1)), ("short", frames_of(0)), ("small", frames_of(1)[:, ::2, ::2])):
        np.savez(name, image=frames)
    np.savez("two", left=frames_of(1), right=frames_of(1))
    write_npz(Path("data"))
    before = set(Path().rglob("*"))
    status, error = run(*arguments.split())
    assert (status, message in error, set(Path().rglob("*"))) == (2, True, before), error


def test_a_missing_extra_gives_its_install_command(run, monkeypatch):
    write_video(Path("video.mp4"), frames_of(0))
    monkeypatch.setitem(sys.modules, "av", None)
    assert 'pip install "gambol[video]"' in run("inspect", "video.mp4")[1]
