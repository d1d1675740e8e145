import json

import pytest

from gambol.config import values
from gambol.config.algorithms import ALGORITHMS
from gambol.config.options import LAUNCH, OPTIONS
from gambol.config.resolve import Task, config_from_json, given_values, parse_settings, resolve
from gambol.config.sweeps import expand
from gambol.errors import InputError

CONTINUOUS, DISCRETE = Task("Mine-v0", True), Task("Mine-v0", False)


def config(task=CONTINUOUS, **options):
    return resolve(parse_settings(options.items()), task)


@pytest.mark.parametrize("steps", ["100000", "100_000", "1e5", "100k", "100K", "0.1M", " 100000 ", 1e5, 100_000])
def test_ways_to_write_steps(steps):
    assert config(steps=steps).run.steps == 100_000


def test_later_layers_win(monkeypatch):
    monkeypatch.setitem(ALGORITHMS["a2c"].presets, "Mine-v0", {"gamma": 0.5, "n_steps": 7})
    flat = config(algo="A2C", n_steps=3).flat()
    assert [flat[name] for name in ("vf_coef", "max_grad_norm", "gamma", "n_steps")] == [0.5, 40, 0.5, 3]
    assert config(algo="a2c").run.preset == "Mine-v0"
    assert config(algo="a2c", preset="none").learn.gamma == 0.99
    assert config(Task("Other-v0", True), algo="a2c", preset="mine-v0").learn.gamma == 0.5


def test_a_presets_cond_noise_does_not_follow_another_kernel(monkeypatch):
    monkeypatch.setitem(ALGORITHMS["ppo"].presets, "Mine-v0", {"prior": "RBF_0.1", "cond_noise": 0.3})
    assert config(prior="rbf_0.1").explore.cond_noise == 0.3
    assert config(prior="BROWN").explore.cond_noise == 0


def test_defaults_and_presets_pass_the_checks_that_users_values_pass():
    layers = [{name: option.default for name, option in OPTIONS.items()}]
    for spec in ALGORITHMS.values():
        layers += [spec.defaults, *spec.traits.values(), *spec.presets.values()]
    for layer in layers:
        assert {name: OPTIONS[name].parse(value) for name, value in layer.items()} == layer


def test_a_config_survives_json():
    original = config(hidden=[3], prior="BROWN", env_kwargs={"goal": (1, 2), "rows": [[1], {"a": None}, {(0, 1): 2}]})
    assert config_from_json(json.loads(json.dumps(original.to_json())), "config.json") == original


def test_env_arguments_from_flags():
    items = ["a=1", "b=1e-3", "c=True", "d=none", "e=[1,2]", "f=4x4", "g='5'", "h=x=y", "i=(1,2)"]
    assert list(values.keywords(items).values()) == [1, 1e-3, True, None, [1, 2], "4x4", "5", "x=y", (1, 2)]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (DISCRETE, {"prior": "RBF"}, "needs continuous actions"),
        (DISCRETE, {"std": "DIAG"}, "std needs continuous"),
        (DISCRETE, {"action_rate_penalty": 1}, "needs continuous"),
        (CONTINUOUS, {"prior": "none", "cond_noise": 0.3}, "without a prior"),
        (CONTINUOUS, {"algo": "a2c", "n_epochs": 10}, "only to ppo"),
        (CONTINUOUS, {"use_critic": False}, "only to a2c"),
        (CONTINUOUS, {"algo": "a2c", "use_critic": False}, "use_gae needs a critic"),
        (CONTINUOUS, {"use_gae": False, "gae_lambda": 0.9}, "use_gae off"),
        (CONTINUOUS, {"msqrt_induces_full": True}, "FULL"),
        (CONTINUOUS, {"env_processes": 2}, "--vector subprocess"),
        (CONTINUOUS, {"reset_std": True}, "--init"),
        (CONTINUOUS, {"std": "DAIG"}, "Did you mean 'DIAG'"),
        (CONTINUOUS, {"preset": "Pendulum"}, "Did you mean 'Pendulum-v1'"),
        (CONTINUOUS, {"nosie": "pink"}, "Did you mean 'noise'"),
        (CONTINUOUS, {"env_kwargs": {"f": print}}, "cannot be stored"),
        (CONTINUOUS, {"hidden": []}, "at least one"),
        (CONTINUOUS, {"seed": -1}, "seed: must be from 0"),
    ],
)
def test_what_cannot_apply_is_refused(task, options, message):
    with pytest.raises(InputError, match=message):
        config(task, **options)


def test_asking_for_no_prior_applies_everywhere():
    assert config(DISCRETE, prior="none", cond_noise=0).explore.prior is None


def launch(**options):
    return parse_settings(options.items(), table=OPTIONS | LAUNCH)


@pytest.mark.parametrize(
    "sweep", [["noise=white,pink", "hidden=[8,8]"], {"noise": ["white", "pink"], "hidden": [[8, 8]]}]
)
def test_sweeps_expand_to_every_combination(sweep):
    runs = expand(launch(sweep=sweep, gamma=0.5, out="runs"), launch(seeds=[0, 1]))
    assert list(runs) == [f"noise={noise},hidden=8-8,seed={seed}" for noise in ("white", "pink") for seed in (0, 1)]
    assert given_values(runs["noise=pink,hidden=8-8,seed=1"]) == {
        "gamma": 0.5,
        "noise": "PINK",
        "hidden": (8, 8),
        "seed": 1,
    }


def test_flags_win_over_a_files_sweep_and_the_reverse():
    assert list(expand(launch(seeds="0 1"), launch(seed=5))) == [""]
    assert list(expand(launch(seed=5), launch(seeds="0 1"))) == ["seed=0", "seed=1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"sweep": "noise"}, "OPTION=VALUE"), ({"seeds": [1, 1]}, "twice"), ({"sweep": "lr=5"}, "learning_rate.*most 1")],
)
def test_bad_sweeps(options, message):
    with pytest.raises(InputError, match=message):
        expand({}, launch(**options))


def test_env_arguments_from_a_file_flags_and_a_sweep_are_merged():
    runs = expand(launch(env_kwargs={"a": 1, "b": 1}), launch(env_kwargs=["b=2"], sweep="env_kwargs=c=3"))
    assert runs["env_kwargs=c-3"]["env_kwargs"].value == {"a": 1, "b": 2, "c": 3}


def test_an_option_goes_to_the_runs_of_a_sweep_that_it_applies_to():
    runs = expand({}, launch(sweep=["prior=none,RBF_0.1", "algo=a2c,ppo"], cond_noise=0.3, n_epochs=2))
    configs = [resolve(settings, CONTINUOUS) for settings in runs.values()]
    assert [(c.explore.cond_noise, c.flat().get("n_epochs")) for c in configs] == [
        (0, None),
        (0, 2),
        (0.3, None),
        (0.3, 2),
    ]
