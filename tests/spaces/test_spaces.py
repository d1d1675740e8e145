import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space
from helpers import BACKENDS, train
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import AnySpaces

import gambol
from gambol.errors import InputError
from gambol.nets.encoder import VectorEncoder
from gambol.spaces.actions import ActionLayout
from gambol.spaces.description import describe, rebuild
from gambol.spaces.flat import flatten_action, one_hot, unflatten_action, value_ranges
from gambol.spaces.observations import ObservationLayout

SPACES = {
    "discrete from -1": Discrete(3, start=-1),
    "discrete from 2": Discrete(19, start=2),
    "one choice": Discrete(1),
    "matrix": Box(-1, 1, (5, 5)),
    "scalar": Box(-1, 1, ()),
    "float64": Box(-0.1, 0.7, (2,), np.float64),
    "float16": Box(-0.1, 0.7, (2,), np.float16),
    "unequal": Box(np.float32([-1e-3, 10]), np.float32([2e-3, 500])),
    "infinite": Box(np.float32([-np.inf, 3, -np.inf]), np.float32([np.inf, np.inf, -2])),
    "fixed": Box(np.float32([0.3, -1]), np.float32([0.3, 1])),
    "whole numbers": Box(-3, 4, (2,), np.int16),
    "nested multi": MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 1]]),
    "binary": MultiBinary([2, 2]),
    "mixed": Dict(z=Box(0, 1, (2,)), a=Tuple([Discrete(2, start=4), MultiBinary(3), Dict(b=Box(-5, 5, (1,)))])),
}
LEAVES = st.sampled_from(list(SPACES.values()))
NESTED = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from(["b", "a", "a.b", "0"]), inner, min_size=1).map(Dict)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", SPACES)
def test_every_space_trains_as_observation_and_as_action_and_is_saved(name, backend):
    space = SPACES[name]
    agent = train(lambda: AnySpaces(space, space), backend=backend, noise="pink")
    agent.save("policy")
    loaded = gambol.load("policy")
    assert loaded.observation_space == loaded.action_space == space
    observation = space.sample()
    assert space.contains(loaded.predict(observation, deterministic=False)[0])
    np.testing.assert_equal(loaded.predict(observation)[0], agent.predict(observation)[0])
    batched = batch_space(space, 3)
    actions = loaded.predict(batched.sample())[0]
    assert batched.contains(np.asarray(actions, batched.dtype) if isinstance(actions, np.ndarray) else actions)


@given(NESTED, st.integers(0, 999))
def test_any_row_becomes_an_action_of_the_space(space, seed):
    layout, rng = ActionLayout(space), np.random.default_rng(seed)
    rows = np.c_[rng.normal(0, 3, (4, layout.dims)), rng.random((4, len(layout.branches))) * layout.branches // 1]
    assert all(space.contains(action) for action in layout.to_list(rows.astype(np.float32)))
    assert rebuild(json.loads(json.dumps(describe(space), allow_nan=False))) == space


@given(NESTED, st.integers(0, 999))
def test_a_flat_action_comes_back_and_any_flat_row_lies_in_the_space(space, seed):
    space.seed(seed)
    action, (low, high, _) = space.sample(), value_ranges(space)
    row = flatten_action(space, action)
    assert ((row >= low - 1e-6) & (row <= high + 1e-6)).all()
    back = unflatten_action(space, row)
    np.testing.assert_allclose(spaces.flatten(space, back), spaces.flatten(space, action), rtol=1e-6)
    assert space.contains(unflatten_action(space, np.random.default_rng(seed).normal(0, 50, len(row))))


def test_one_hot_puts_continuous_columns_first():
    choices, starts = np.array([3, 0, 2]), np.array([-1, 0, 0])
    assert one_hot(np.float32([[1, 0.5, 0]]), choices, starts).tolist() == [[0.5, 0, 0, 1, 1, 0]]
    with pytest.raises(InputError, match="value 0 of an action is 2"):
        one_hot(np.float32([[2, 0.5, 0]]), choices, starts)


@given(NESTED, st.integers(0, 999))
def test_features_equal_gymnasiums_flattening(space, seed):
    space.seed(seed)
    layout, samples = ObservationLayout(space), [space.sample() for _ in range(3)]
    batch = {name: torch.from_numpy(array) for name, array in layout.stack(samples).items()}
    expected = [spaces.flatten(space, sample) for sample in samples]
    np.testing.assert_allclose(VectorEncoder(layout.fields, True).flatten(batch), expected, rtol=1e-6)


def test_minus_one_and_one_are_the_bounds_and_jitter_is_in_shares_of_the_range():
    layout = ActionLayout(Box(np.float32([0, 10, 5]), np.float32([4, 30, 5])))
    rows = np.float32([[-1, 1, 0.3], [0, 7, -0.3]])
    np.testing.assert_array_equal(layout.to_batch(rows), [[0, 30, 5], [2, 30, 5]])
    assert layout.jitter(rows[1], rows[0]) == (0.5**2 + 0) / 2


def test_running_moments_equal_numpys_and_leave_one_hots_alone():
    encoder = VectorEncoder(ObservationLayout(Tuple([Box(-np.inf, np.inf, (2,)), Discrete(2)])).fields, True)
    features = np.random.default_rng(0).normal([5, -100, 0, 0], [0.1, 30, 1, 1], (500, 4)).astype(np.float32)
    for part in np.split(features, [1, 40, 300]):
        encoder.update(torch.from_numpy(part))
    expected = np.c_[((features - features.mean(0)) / features.std(0))[:, :2], features[:, 2:]]
    np.testing.assert_allclose(encoder.standardize(torch.from_numpy(features)), expected, atol=1e-3)


def test_text_is_left_out_with_one_notice(notices):
    space = Dict(mission=spaces.Text(8), position=Box(-1, 1, (2,)))
    train(lambda: AnySpaces(space)).save("policy")
    assert notices() == ["Text is left out of what the policy sees: observation['mission']."]
    assert gambol.load("policy").predict({"position": np.zeros(2)})[0].shape == (1,)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"observation_space": spaces.Sequence(Discrete(2))}, {}, "Sequence"),
        ({"observation_space": spaces.Text(4)}, {}, "no numbers"),
        ({"observation_space": Discrete(2**30)}, {}, "limit"),
        ({"action_space": spaces.Text(4)}, {}, "Text"),
        ({"action_space": Discrete(2**30)}, {}, "allowed"),
        ({"action_space": SPACES["infinite"]}, {"prior": "RBF"}, r"action\[0\] has an infinite bound"),
        ({}, {"n_steps": "10M", "envs": 1000}, "limit is 16 GB"),
        ({}, {"hidden": [8192] * 4}, "weights; the limit"),
    ],
)
def test_what_cannot_be_learnt_is_refused(arguments, options, message):
    with pytest.raises(InputError, match=message):
        train(lambda: AnySpaces(**arguments), **options)


@pytest.mark.parametrize("value", [0.5, 300, -1])
def test_an_observation_that_its_whole_number_dtype_would_mangle_is_refused(value):
    layout = ObservationLayout(Box(0, 255, (1,), np.uint8))
    assert layout.stack([[7.0]])["observation"].tolist() == [[7]]
    with pytest.raises(InputError, match=f"holds {value}, but its space is of uint8"):
        layout.stack([[value]])
