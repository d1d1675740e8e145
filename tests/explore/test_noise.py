import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, special, stats

from gambol.errors import InputError
from gambol.explore import choose, colored, make_noise
from gambol.explore.noise_table import NOISES

SPECS = [*NOISES, "COLOR_0.5", "PERLIN_0.5", "PERLIN_1", "HARMONICPERLIN_0.1_2.5", "DIRTYPERLIN_0.1_0.5"]


def draw(spec, steps, shape=(4, 3), seed=0):
    noise = make_noise(spec, shape, seed)
    features = np.random.default_rng(1).normal(size=(shape[0], 8)).astype(np.float32)
    return np.stack([noise.sample_array(features).copy() for _ in range(steps)]).astype(np.float64)


def autocorrelation(values, lag):
    return (values[lag:] * values[:-lag]).mean() / np.square(values).mean()


def test_there_are_ten_noises():
    assert len(NOISES) == 10


@pytest.mark.parametrize("spec", SPECS)
def test_every_single_step_is_standard_normal(spec):
    # Over channels, at each step apart: a variance that pulses would pass a test over time.
    values = draw(spec, 12, shape=(1, 1500))[:, 0] if spec != "SDE" else draw(spec, 12, shape=(500, 3)).reshape(12, -1)
    assert np.abs(values.var(axis=1) - 1).max() < 0.14
    assert min(stats.kstest(step, "norm").pvalue for step in values) > 1e-4


@pytest.mark.parametrize("spec", [spec for spec in SPECS if spec != "SYNCPERLIN"])
def test_channels_are_independent_at_every_shift(spec):
    # Differences whiten the slow noises, so that chance correlations are small.
    values = np.diff(draw(spec, 8000, shape=(2, 2)).reshape(8000, 4), axis=0)
    values /= values.std(axis=0)
    for first in range(4):
        for second in range(first + 1):
            correlations = np.abs(signal.correlate(values[:, first], values[:, second])) / len(values)
            if first == second:  # it never repeats
                correlations = correlations[len(values) + 300 :]
            assert correlations.max() < 0.25


def test_syncperlin_shares_a_stream_between_envs_but_not_between_dimensions():
    values = draw("SYNCPERLIN", 5000)
    assert (values == values[:, :1]).all()
    assert abs(np.corrcoef(values[:, 0, 0], values[:, 0, 1])[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("spec", "lag", "expected"),
    [
        ("WHITE", 1, 0.0),
        ("PERLIN_0.1", 1, 0.936),
        ("PERLIN_0.05_2", 1, 0.936),
        ("SYNCPERLIN", 1, 0.936),
        ("PERLIN_0.1", 5, 0.0),
        ("HARMONICPERLIN", 1, 0.76),
        ("RAYLEIGHPERLIN", 1, 0.87),
        ("DIRTYPERLIN", 1, 0.936 * 4 / 5),  # weights 2/3 and 1/3
        ("SDE_64_4", 1, 0.75),  # the same features, so ε changes only at a redraw
    ],
)
def test_autocorrelation(spec, lag, expected):
    assert autocorrelation(draw(spec, 1500, shape=(10, 40)), lag) == pytest.approx(
        expected, abs=0.015 if lag == 1 else 0.1
    )


@pytest.mark.parametrize(
    ("spec", "beta"), [("WHITE", 0), ("COLOR_0.5", 0.5), ("pink", 1), ("SHORTPINK", 1), ("COLOR_2", 2)]
)
def test_power_falls_as_one_over_f_to_the_beta(spec, beta):
    frequencies, power = signal.welch(draw(spec, 8192).reshape(8192, -1), nperseg=512, axis=0)
    slope = stats.linregress(np.log(frequencies[4:-1]), np.log(power.mean(axis=1)[4:-1])).slope
    assert slope == pytest.approx(-beta, abs=0.04)


@pytest.mark.parametrize(
    ("spec", "same"),
    [
        (" Pink ", "COLOR_1_16384"),
        ("shortpink", "COLOR_1_1000"),
        ("perlin", "PERLIN_0.1_1"),
        ("HARMONICPERLIN_0.1_1", "PERLIN"),
        ("DIRTYPERLIN_0.1_0", "PERLIN"),
    ],
)
def test_names_for_the_same_process(spec, same):
    np.testing.assert_array_equal(draw(spec, 20), draw(same, 20))


def test_a_fractional_octave_count_lies_between_its_neighbours():
    low, middle, high = (autocorrelation(draw(f"HARMONICPERLIN_0.1_{n}", 3000), 1) for n in (1, 1.5, 2))
    assert low > middle + 0.005 > high + 0.01


def test_rayleigh_speeds_follow_their_law_and_change_only_in_envs_that_reset():
    values = draw("RAYLEIGHPERLIN_0.02", 4000, shape=(300, 1))[..., 0]
    unit = np.diff(draw("PERLIN_0.02", 4000, shape=(50, 1)), axis=0).std() / 0.02  # step size per unit of speed
    assert stats.kstest(np.diff(values, axis=0).std(axis=0) / unit, stats.rayleigh(scale=0.02).cdf).pvalue > 0.01

    left, reset = make_noise("RAYLEIGHPERLIN", (2, 3), 0), make_noise("RAYLEIGHPERLIN", (2, 3), 0)
    assert torch.equal(left.sample(), reset.sample())
    reset.reset(torch.tensor([False, True]))
    assert (left.sample() == reset.sample()).tolist() == [[True] * 3, [False] * 3]


def test_sde_depends_on_the_direction_of_the_features_and_survives_zeros():
    noise, features = make_noise("SDE_64_100", (2000, 1), 0), torch.randn(2000, 16, generator=torch.Generator())
    first = noise.sample(features)
    torch.testing.assert_close(noise.sample(-5 * features), -first, atol=0.01, rtol=0)
    assert noise.sample(torch.zeros(2000, 16)).var().item() == pytest.approx(1, abs=0.1)
    with pytest.raises(InputError, match="features"):
        noise.sample()


def test_colored_noise_is_the_same_when_only_a_stretch_is_kept(monkeypatch):
    whole = draw("SHORTPINK", 2100)
    monkeypatch.setattr(colored, "_KEPT_VALUES", 1)
    np.testing.assert_array_equal(draw("SHORTPINK", 2100), whole)


@given(st.sampled_from(SPECS), st.integers(0, 1100), st.integers(0, 2**40))
def test_a_restored_noise_goes_on_bit_for_bit(spec, steps, seed):
    original, features = make_noise(spec, (3, 2), seed), torch.ones(3, 4)

    def run(noise, count):
        values = []
        for step in range(count):
            if step % 97 == 5:
                noise.reset(np.arange(3) == step % 3)
            values.append(noise.sample(features))
        return values

    run(original, steps)
    restored = make_noise(spec, (3, 2), seed + 1)
    restored.sample(features)
    restored.load_state_dict(original.state_dict())
    assert torch.equal(torch.stack(run(original, 300)), torch.stack(run(restored, 300)))


def test_seeds_differ_and_global_generators_are_untouched():
    before = torch.get_rng_state()
    for spec in NOISES:
        assert not np.array_equal(draw(spec, 3, seed=0), draw(spec, 3, seed=1))
    assert torch.equal(before, torch.get_rng_state())


def test_objects_and_factories():
    class Constant:
        def __init__(self, shape, seed):
            self.shape = shape

        def sample(self):
            return torch.ones(self.shape)

    assert make_noise(Constant, (2, 3)).sample().sum() == make_noise(Constant((2, 3), 0), (2, 3)).sample().sum() == 6
    with pytest.raises(InputError, match=r"\(1, 3\).*\(2, 3\)"):
        make_noise(Constant((1, 3), 0), (2, 3)).sample()
    with pytest.raises(InputError, match=r"\(1, 3\).*\(2, 3\)"):
        make_noise(make_noise("pink", (1, 3)), (2, 3))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("pnik", "Did you mean 'PINK'"),
        ("PINK_1", "takes no numbers"),
        ("PERLIN_0,1", "comma"),
        ("PERLIN_0", "scale.*above 0"),
        ("COLOR_nan", "finite"),
        ("COLOR_1_1e12", "length"),
        ("DIRTYPERLIN_0.1_2", "white share"),
        (3, "a noise is a name"),
    ],
)
def test_bad_specs(spec, message):
    with pytest.raises(InputError, match=message):
        make_noise(spec, (1, 1))


@pytest.mark.parametrize(("spec", "persists"), [("WHITE", False), ("PERLIN", True)])
def test_discrete_choices_follow_the_softmax_and_persist(spec, persists):
    logits = torch.tensor([1.0, 0.0, -1.0])
    choices = choose(logits, torch.tensor(draw(spec, 1000, shape=(200, 3)))).numpy()
    shares = special.softmax(logits.numpy())
    np.testing.assert_allclose(np.bincount(choices.ravel()) / choices.size, shares, atol=0.01)
    repeats = (choices[1:] == choices[:-1]).mean()
    assert repeats > 0.8 if persists else repeats == pytest.approx(np.square(shares).sum(), abs=0.01)
