import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import train
from scipy import stats

from gambol.report.summary import iqm_with_interval


@pytest.fixture
def copy():
    """Makes copies of one real run, with other options and returns."""
    train("CartPole-v1", out="original", log_every=1, backend="torch")

    def copy(name, score, env="CartPole-v1", **options):
        shutil.copytree("original", name)
        config, summary = (json.loads(Path(name, f"{file}.json").read_text()) for file in ("config", "summary"))
        config["env"], config["options"], summary["results"]["return_mean"] = env, config["options"] | options, score
        for file, content in (("config", config), ("summary", summary)):
            Path(name, f"{file}.json").write_text(json.dumps(content))

    return copy


def test_the_interval_is_scipys_bootstrap():
    values = np.random.default_rng(0).exponential(size=12)
    middle, *ends = iqm_with_interval(values)
    expected = stats.bootstrap(
        [values],
        lambda x, axis: stats.trim_mean(x, 0.25, axis),
        method="percentile",
        random_state=np.random.default_rng(1),
    )
    assert middle == pytest.approx(np.sort(values)[3:9].mean())
    assert ends == pytest.approx(expected.confidence_interval, rel=0.08)


def test_runs_are_grouped_by_env_and_by_what_differs_but_the_seed(copy, run):
    for seed, score in enumerate([1, 10, 20, 500]):
        copy(f"runs/a{seed}", score, seed=seed)
    copy("runs/deep/b", 7, gamma=0.5)
    copy("runs/deep/unfinished", 9, gamma=0.5, seed=1)
    Path("runs/deep/unfinished/summary.json").unlink()
    copy("other", 3, env="Acrobot-v1")
    groups = run("report", "runs", "runs/a0", "--json", "other")[1]["groups"]
    assert [(each["subject"], each["options"], len(each["runs"])) for each in groups] == [
        ("CartPole-v1", {"gamma": 0.99}, 4),
        ("CartPole-v1", {"gamma": 0.5}, 2),
        ("Acrobot-v1", {}, 1),
    ]
    first, second, _ = (each["figures"]["return"] for each in groups)
    assert first["interval"][0] < first["iqm"] == 15 < first["interval"][1]
    assert second == {"iqm": 7, "interval": None, "runs": 1}
    assert "1 of 2" in Path("comparison.html").read_text()


def test_groups_that_differ_in_many_options_are_numbered_in_the_terminal(copy, run):
    copy("runs/a", 1)
    copy("runs/b", 2, gamma=0.5, gae_lambda=0.5, learning_rate=0.5, max_grad_norm=5, activation="elu")
    _, titles, first, second, *legend = run("report", "runs")[1].splitlines()
    assert len(titles) == len(first) == len(second) < 80
    assert second.split()[:4] == ["group", "2", "1", "2"]
    assert legend[1].startswith("group 2 (runs/b): activation elu, learning-rate 0.5, gamma 0.5")


def test_markup_in_a_name_stays_text(copy, run):
    markup = '"><img src=x onerror=alert(1)><script>$x^$\x1b[31m'
    copy(f"runs/{markup}", 1, env=markup, env_kwargs={markup: markup})
    copy("runs/plain", 2, env=markup)
    assert "\x1b" not in run("report", "runs")[1]
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(Path("comparison.html").read_text())
    assert not [tag for tag in tags if tag[0] == "script" or "onerror" in dict(tag[1])]
    assert sum("<img src=x onerror=alert(1)>" in text for text in texts) >= 3


def test_nothing_but_a_page_is_overwritten(copy, run):
    assert "found no run in nowhere" in run("report", "nowhere")[1]
    assert "is not an HTML page" in run("report", "original", "--out", "original/config.json")[1]
    assert "own report" in run("report", "original", "--out", "original/report.html")[1]


def test_a_sweep_over_numbers_is_listed_in_their_order(copy, run):
    for epochs in (10, 2):
        copy(f"runs/n_epochs={epochs}", 1, n_epochs=epochs)
    assert [group["options"]["n_epochs"] for group in run("report", "runs", "--json")[1]["groups"]] == [2, 10]


def test_runs_that_are_gone_or_damaged_are_skipped_with_a_notice(copy, run, notices):
    for seed in range(3):
        copy(f"s/seed={seed}", 10 * seed, seed=seed)
    Path("s/sweep.json").write_text(json.dumps({"format_version": 1, "runs": [f"seed={seed}" for seed in range(4)]}))
    Path("s/seed=0/summary.json").write_text("")
    Path("s/seed=1/config.json").write_text("")
    shutil.rmtree("s/seed=1/checkpoints")
    (group,) = run("report", "s", "--json")[1]["groups"]
    assert group["runs"] == ["s/seed=0", "s/seed=2"]
    assert group["figures"]["return"] == {"iqm": 20, "interval": None, "runs": 1}
    assert [sum(f"seed={seed}" in text for text in notices()) for seed in range(4)] == [1, 1, 0, 1]


def test_options_that_an_algorithm_does_not_take_make_no_difference(copy, run):
    copy("runs/a", 1, n_epochs=3)
    copy("runs/b", 2, algo="a2c", n_epochs=10, seed=1)
    copy("runs/c", 3, algo="from-elsewhere", n_epochs=3, own_option=1)
    copy("runs/d", 4, algo="from-elsewhere", n_epochs=3, own_option=2)
    assert [group["options"] for group in run("report", "runs", "--json")[1]["groups"]] == [
        {"algo": "ppo"},
        {"algo": "a2c"},
        {"algo": "from-elsewhere", "own_option": 1},
        {"algo": "from-elsewhere", "own_option": 2},
    ]


def test_only_an_earlier_comparison_is_replaced(copy, run):
    Path("comparison.html").write_text("mine")
    assert "gambol did not write it" in run("report", "original")[1]
    assert Path("comparison.html").read_text() == "mine"
    assert [run("report", "original", "--out", "other.html")[0] for _ in range(2)] == [0, 0]
