import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from helpers import BACKENDS, train
from toy_envs import AnySpaces

import gambol
from gambol.errors import EnvError
from gambol.nets.moments import Moments
from gambol.spaces.observations import BadObservationError, ObservationLayout

NOTHING = Box(-np.inf, np.inf, (0,))


class Shows(AnySpaces):
    """Observes `offset + step * coin` in `dtype`, whatever its space declares."""

    def __init__(self, declared, dtype, offset, step):
        super().__init__(Box(-np.inf, np.inf, (2,), declared))
        self.show = lambda: np.array([0, offset + step * self.np_random.integers(2)], dtype)

    def reset(self, **arguments):
        info = super().reset(**arguments)[1]
        return self.show(), info

    def step(self, action):
        return self.show(), *super().step(action)[1:]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_box_with_no_entries_changes_nothing_that_is_learnt(backend):
    class Padded(AnySpaces):
        def __init__(self):
            self.inner = AnySpaces(Box(-1, 1, (2,)), Box(-1, 1, (1,)))
            self.observation_space = Tuple([NOTHING, self.inner.observation_space, Box(0, 255, (8, 8, 0), np.uint8)])
            self.action_space = Dict(a=NOTHING, b=self.inner.action_space)

        def pad(self, observation, *rest):
            return (np.zeros(0, "f4"), observation, np.zeros((8, 8, 0), "u1")), *rest

        def reset(self, **arguments):
            return self.pad(*self.inner.reset(**arguments))

        def step(self, action):
            assert self.action_space.contains(action)
            return self.pad(*self.inner.step(action["b"]))

    options = {"backend": backend, "signals": ["curiosity"]}
    padded = train(Padded, **options)
    plain = train(lambda: Padded().inner, **options)
    assert padded.results["weights_sha256"] == plain.results["weights_sha256"]
    padded.save("policy")
    batch = (np.zeros((3, 0)), np.zeros((3, 2)), np.zeros((3, 8, 8, 0)))
    assert gambol.load("policy").predict(batch)[0]["a"].shape == (3, 0)


def test_an_empty_box_is_nested_with_the_leading_axes_of_the_others():
    layout = ObservationLayout(Dict(a=NOTHING, b=Discrete(3)))
    assert layout.nest(layout.empty(4, 2))["a"].shape == (4, 2, 0)


@pytest.mark.parametrize(
    ("dtype", "offset", "step", "is_lost"),
    [
        (np.float64, 1.7e9, 10, True),
        (np.int64, 1_700_000_000_000, 20, True),
        (np.float64, -5e6, 1, True),
        (np.float64, 1.7e9, 0, False),
        (np.float64, 1.7e9, 1e6, False),
        (np.float64, 1, 1e-12, False),
        (np.float64, 300, 0.01, False),
    ],
)
@pytest.mark.parametrize("is_declared", [True, False])
def test_detail_that_float32_loses_gets_one_notice(dtype, offset, step, is_lost, is_declared, notices):
    layout = ObservationLayout(Dict(time=Box(-(2**62), 2**62, (2,), dtype if is_declared else np.float32)))
    for _ in range(200):
        layout.check_precision(layout.stack([{"time": np.array([0, offset + step * coin], dtype)} for coin in (0, 1)]))
    assert len(notices()) == is_lost
    assert all("observation['time'][1]" in text and "float32" in text for text in notices())


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        (np.float64, 1e39, r"observation\[1\] is 1e\+39, which overflows float32"),
        (np.float32, -1e300, "overflows float32"),
        (np.float16, 1e5, "overflows its space's float16"),
    ],
)
def test_a_value_that_overflows_a_cast_is_named_as_the_envs(declared, value, message):
    with pytest.raises(EnvError, match=f"env 0, step 0 .*{message}"):
        train(lambda: Shows(declared, np.float64, value, 0), backend="torch")


def test_the_row_of_an_overflow_is_known():
    with pytest.raises(BadObservationError) as raised:
        ObservationLayout(Box(-1, 1, (1,), np.float16)).stack([[3], [100_000]])
    assert raised.value.row == 1


def test_values_whose_variance_overflows_float32_are_still_standardised():
    values = (np.random.default_rng(0).normal(size=(300, 1)) * 1e30).astype(np.float32)
    moments = Moments((1,))
    for part in np.split(values, 3):
        moments.update(torch.from_numpy(part))
    wide = values.astype(np.float64)
    expected = (wide - wide.mean()) / wide.std()
    np.testing.assert_allclose(moments.standardize(torch.from_numpy(values)), expected, atol=1e-4)
