import base64
from functools import partial
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from helpers import train
from toy_envs import AnySpaces, Counter

from gambol.report import plots
from gambol.signals import Signal
from gambol.storage import read_json

MARKUP = "<script>alert(1)<b>$\\frac$[red]{{7*7}}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert "href" not in attributes
        if tag == "img":
            svg = base64.b64decode(attributes["src"].removeprefix("data:image/svg+xml;base64,"))
            self.images[attributes["alt"]] = ElementTree.fromstring(svg)

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_markup_stays_text():
    def make(note):
        return AnySpaces(action_space=Dict({MARKUP: Box(-1, 1, (2,)), "gear": Discrete(3)}))

    train(make, env_kwargs={"note": "<i>" + MARKUP}, out=MARKUP, noise="pink")
    page = Page(Path(MARKUP, "report.html"))
    assert not page.tags & {"script", "b", "i", "link"}
    assert MARKUP in page.text
    assert page.images.keys() >= {"Return", "Jitter", "First steps of training", "Trained policy, without noise"}


def test_signals_get_their_shares_and_losses_and_their_names_stay_text():
    class Odd(Signal):
        name = "_" + MARKUP

        def reward(self, batch):
            return batch.valid

    train(Counter, signals=["curiosity", Odd], out="run", log_every=1)
    page = Page("run/report.html")
    assert not page.tags & {"script", "b"}
    assert page.images.keys() >= {"Share of the reward", "Raw reward: curiosity", "Curiosity Forward Loss"}
    assert f"Raw reward: _{MARKUP}" in page.images


def test_the_plotted_actions_are_those_that_the_env_got():
    envs = []
    train(lambda: envs.append(AnySpaces(action_space=Box(2, 6, (1,)))) or envs[-1], steps=640, out="run")
    stretches = read_json(Path("run/summary.json"))["actions"]["stretches"]
    np.testing.assert_allclose(stretches["First steps of training"][0], np.ravel(envs[0].actions[:200]), rtol=1e-4)
    np.testing.assert_allclose(stretches["Last steps of training"][0], np.ravel(envs[0].actions[-200:]), rtol=1e-4)


def test_a_run_with_no_episode_and_no_evaluation_has_a_page():
    train(partial(Counter, length=-1), out="run", final_episodes=0, steps=1)
    assert "Return" not in Page("run/report.html").images


def test_any_algorithms_own_metrics_get_a_chart():
    series = {tag: ([1, 2], [0.5, 0.4]) for tag in ("train/value_loss", "train/my_baseline", "train/n_updates")}
    assert [chart.title for chart in plots.diagnostics(series)] == ["Value loss", "My baseline"]
