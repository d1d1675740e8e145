"""What a prediction may and may not depend on."""

import inspect
from pathlib import Path

import numpy as np
import puck
import pytest
import torch

from gambol.config.world import MetricOptions
from gambol.episodes import open_episodes
from gambol.world import WorldModel
from gambol.world.evaluation import WorldEvaluator
from gambol.world.imagination import imagine
from gambol.world.sampling import Sampler, log_likelihood
from gambol.world.search import search
from gambol.world.stages.dynamics import TokenStore


@pytest.fixture(scope="module", params=["parallel", "sequential"])
def setting(request, tmp_path_factory):
    """Two cameras of an odd size, a state, and a model of random weights."""
    data = tmp_path_factory.mktemp("odd") / "data"
    puck.write(data, size=(20, 27), cameras=("a", "b"), action=puck.floats(2), state=puck.floats(3))
    reading = {"camera": ["a", "b"], "state": "state"}
    world = puck.shaken(puck.train(data, order=request.param, steps=2, **reading))
    return world, open_episodes(data, **reading).clips(5, quiet=True)


def seeded(temperature=1):
    return Sampler.seeded(0, temperature=temperature)


@pytest.mark.parametrize("copies", [1, 3])
def test_cached_and_uncached_logits_agree(setting, copies, monkeypatch):
    world, clips = setting
    network, batch, cached = world.network, clips.take([0, 9]), []
    context, actions, sampler = network.context_of(batch), network.actions_of(batch), seeded()
    draw = type(sampler).__call__
    monkeypatch.setattr(type(sampler), "__call__", lambda self, logits: cached.append(logits) or draw(self, logits))
    futures = imagine(network, context, actions, sampler, copies=copies)
    digits, states, actions = (
        part.repeat_interleave(copies, 0)
        for part in (network.tokenizer.encode(context.frames), context.states, actions)
    )
    controls = network.controls(actions, torch.cat([states, futures.states[:, :-1]], dim=1))
    uncached = network.dynamics(torch.cat([digits, futures.codes], dim=1), controls).detach()
    cached = torch.stack(cached, dim=1).view_as(uncached).log_softmax(dim=-2)
    torch.testing.assert_close(cached.exp(), uncached.exp(), atol=1e-3, rtol=0)
    expected = log_likelihood(uncached, futures.codes).flatten(2).sum(dim=2)
    torch.testing.assert_close(futures.log_likelihood, expected, atol=0.02, rtol=0)


def test_the_probabilities_of_all_codes_add_up_to_one(setting):
    world, clips = setting
    network, batch = world.network, clips.take([0])
    digits, states = network.tokenizer.encode(network.frames_of(batch)), network.states_of(batch)
    cell = network.dynamics(digits, network.controls(network.actions_of(batch), states[:, :-1]))[0, 1, 0, 1, 2]
    every = torch.cartesian_prod(torch.arange(-3, 4), *[torch.arange(-2, 3)] * 4)
    assert log_likelihood(cell.expand(4375, -1, -1), every).exp().sum().item() == pytest.approx(1, abs=1e-4)


def test_changing_future_frames_changes_no_sample_and_no_search_result(setting):
    world, clips = setting

    def rows(batch):
        evaluator = WorldEvaluator(world.network, clips, MetricOptions(clips=2))
        predictors = [
            *evaluator.samplings(),
            *evaluator.samplings(shuffles_actions=True),
            evaluator.searches(seeded(), candidates=6),
            evaluator.baselines,
        ]
        with torch.no_grad():
            return {name: row.frames for predict in predictors for name, row in predict(batch, batch).items()}

    batch = clips.take([0, 9])
    before = rows(batch)
    for film in batch.frames.values():
        film[:, 2:] = 255 - film[:, 2:]
    batch.states[:, 2:] += 1
    changed = {name for name, frames in rows(batch).items() if not torch.equal(frames, before[name])}
    assert len(before) == 13
    assert changed == {"tokenizer", "upper_bound"}  # the two that are said to see the truth


def test_no_signature_takes_the_future():
    functions = (imagine, search, WorldModel.imagine, WorldModel.search)
    names = {name for function in functions for name in inspect.signature(function).parameters}
    data = names - {"self", "network", "sampler", "temperature", "top_k", "seed", "steps"}
    assert data - {"copies", "with_outcomes", "candidates", "by", "beam"} == {"context", "state", "actions"}


@pytest.mark.parametrize("step", [1, 2, 3, 6])
@pytest.mark.parametrize("temperature", [0, 1])
def test_changing_a_later_action_changes_no_earlier_frame(setting, step, temperature):
    """Also past the horizon of 3, where the context slides."""
    world, clips = setting
    batch, actions = clips.take([0]), np.random.default_rng(0).normal(size=(8, 2))
    context = {camera: film[0, :2] for camera, film in batch.frames.items()}
    given = {"state": batch.states[0, :2], "temperature": temperature, "seed": 0}
    before = world.imagine(context, actions, **given)
    actions[step] += 3
    after = world.imagine(context, actions, **given)
    for first, second in ((before.frames["b"], after.frames["b"]), (before.states, after.states)):
        assert np.array_equal(first[:step], second[:step])
        assert not np.array_equal(first[step], second[step])


def test_search_picks_by_its_criterion(setting):
    world, clips = setting
    network, batch = world.network, clips.take([0, 9])
    given = network, network.context_of(batch), network.actions_of(batch)
    futures = imagine(*given, seeded(), copies=8)
    likeliest = search(*given, seeded(), candidates=8, by="likelihood").log_likelihood.sum(dim=1)
    assert torch.equal(likeliest, futures.log_likelihood.sum(dim=1).view(2, 8).amax(dim=1))
    frames = futures.frames.unflatten(0, (2, 8)).numpy()
    gaps = np.abs(frames - np.sort(frames, axis=1)[:, 3:4]).reshape(2, 8, -1).mean(axis=2)
    assert np.array_equal(
        search(*given, seeded(), candidates=8, by="agreement").frames, frames[[0, 1], gaps.argmin(axis=1)]
    )


@pytest.mark.parametrize("by", ["likelihood", "agreement"])
def test_a_beam_returns_one_connected_future(setting, by):
    """The likelihoods that it gathered on the way are those of the digits that it returns."""
    world, clips = setting
    network, batch = world.network, clips.take([0, 9])
    context, actions = network.context_of(batch), network.actions_of(batch)
    found = search(network, context, actions, seeded(), candidates=7, by=by, beam=3)
    digits = torch.cat([network.tokenizer.encode(context.frames), found.codes], dim=1)
    controls = network.controls(actions, torch.cat([context.states, found.states[:, :-1]], dim=1))
    expected = log_likelihood(network.dynamics(digits, controls), found.codes).flatten(2).sum(dim=2)
    torch.testing.assert_close(found.log_likelihood, expected, atol=0.02, rtol=0)


def test_a_frame_is_tokenised_once(monkeypatch):
    data = puck.write(Path("data"))
    network, clips, counts = puck.train(data).network, open_episodes(data).clips(5, quiet=True), []
    store, encode = TokenStore(network, clips), network.tokenizer.encode
    monkeypatch.setattr(network.tokenizer, "encode", lambda frames: counts.append(len(frames)) or encode(frames))
    for number in [*range(len(clips))] * 2:
        batch = clips.take([number])
        assert torch.equal(store.digits(batch), encode(network.frames_of(batch)))
    assert sum(counts) == 6 * 9
