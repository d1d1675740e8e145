"""Deterministic play that breaks loops."""

from collections import Counter
from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import train
from toy_envs import AnySpaces

import gambol
from gambol.errors import InputError

PLACES = spaces.Discrete(3)


def with_probabilities(agent, probabilities):
    """Make the actor give these probabilities, whatever it sees."""
    head = agent.policy.actor.dense[-1]
    head.weight.data.zero_()
    head.bias.data.copy_(torch.tensor(probabilities).log())
    return agent


def choices(agent, observations, **options):
    state = None
    taken = []
    for observation in observations:
        action, state = agent.predict(observation, state, **options)
        taken.append(action.tolist())
    return taken


def test_choices_take_turns_as_sainte_lague_gives_out_seats():
    """The usual example gives 7 seats to parties of 53, 24 and 23 votes, in the order A, B, C, A, A, B, C."""
    env = partial(AnySpaces, PLACES, spaces.MultiDiscrete([3, 2]))
    agent = with_probabilities(train(env, steps=32, break_loops=True), [0.53, 0.24, 0.23, 0.1, 0.9])
    first, second = zip(*choices(agent, [0] * 100), strict=True)
    assert first[:7] == (0, 1, 2, 0, 0, 1, 2)
    assert Counter(first) == {0: 53, 1: 24, 2: 23}
    assert Counter(second) == {0: 10, 1: 90}
    masked = choices(agent, [0] * 4, action_masks=[False, True, True, True, True])
    assert [action[0] for action in masked] == [1, 2, 1, 2]


def test_each_observation_and_each_episode_starts_with_the_likeliest_choice():
    agent = train(partial(AnySpaces, PLACES, spaces.Discrete(12)), steps=32, break_loops=True)
    likeliest = [agent.predict(place)[0] for place in range(3)]
    taken = choices(agent, [0, 1, 2, 0, 1, 2])
    assert taken[:3] == likeliest
    assert all(np.not_equal(taken[3:], likeliest))  # The young policy is nearly uniform.
    assert choices(agent, [0, 0, 0], episode_start=True) == [likeliest[0]] * 3


def test_a_saved_policy_walks_away_from_the_wall_that_it_likes_best():
    lake = partial(gymnasium.make, "FrozenLake-v1", desc=["SG"], is_slippery=False)
    returns = {}
    for break_loops in (False, True):
        agent = train(lake, steps=32, break_loops=break_loops)
        with_probabilities(agent, [0.7, 0.05, 0.2, 0.05]).save(f"{break_loops}.safetensors")  # left, down, right, up
        result = gambol.evaluate(f"{break_loops}.safetensors", lake, episodes=2)
        returns[break_loops] = (result["return_mean"], result["length_mean"])
    assert returns == {False: (0, 100), True: (1, 3)}


def test_it_changes_no_training():
    digests = {train("FrozenLake-v1", break_loops=is_on).results["weights_sha256"] for is_on in (False, True)}
    assert len(digests) == 1


def test_the_graph_takes_the_same_turns():
    agent = train(partial(AnySpaces, PLACES, spaces.Discrete(3)), steps=32, break_loops=True)
    inputs = agent.export_onnx("policy.onnx")["inputs"]
    session = onnxruntime.InferenceSession("policy.onnx")
    state = {name: np.zeros((1, *inputs[name]["shape"]), np.float32) for name in ("past_logits", "past_choices")}
    places = [0, 0, 1, 0, 2, 1, 0, 1]
    for place, expected in zip(places, choices(agent, places), strict=True):
        action, *next_state, _ = session.run(None, state | {"observation": np.array([place])})
        state = dict(zip(state, next_state, strict=True))
        assert action.tolist() == [expected]


def test_continuous_actions_are_refused():
    with pytest.raises(InputError, match="needs discrete actions"):
        train("Pendulum-v1", break_loops=True)
