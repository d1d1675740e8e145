import sys
from pathlib import Path

import gymnasium
import pytest
from helpers import TOYS, train
from toy_envs import Counter, OldGym, Scaled

import gambol
from gambol.errors import EnvError, InputError

LOCAL = """
import pathlib, gymnasium
from toy_envs import Counter
pathlib.Path("imported").touch()
gymnasium.register("Local{name}-v0", Counter, disable_env_checker=True)
def make(length=3):
    return Counter(length)
"""


@pytest.mark.parametrize("name", ["mes envs é/local.py:make", "by_id:Localby_id-v0", "by_factory:make"])
def test_a_local_env_with_arguments_and_wrappers(name):
    place = name.partition(":")[0].removesuffix(".py")
    Path(place).parent.mkdir(exist_ok=True)
    Path(f"{place}.py").write_text(LOCAL.format(name=Path(place).name))
    wrappers = ["TimeLimit:max_episode_steps=4", f"{TOYS}:Scaled:factor=10,offset=0.5"]
    agent = train(name, env_kwargs={"length": 9}, wrappers=wrappers, out="run")
    assert agent.results["return_mean"] == 4 * 10.5
    assert gambol.evaluate("run", name, wrappers=wrappers, env_kwargs={"length": 2})["return_mean"] == 2 * 10.5
    with pytest.raises(InputError, match="--wrappers"):
        gambol.evaluate("run", name)


def test_wrappers_may_be_functions():
    wrappers = [lambda env: Scaled(env, 2)]
    assert train(Counter, wrappers=wrappers, out="run").results["return_mean"] == 6
    assert gambol.resume("run", env=Counter, wrappers=wrappers, steps=128, quiet=True).results["return_mean"] == 6


class NoInfo(Counter):
    def reset(self, *, seed=None, options=None):
        return self.observe()


class NoSeed(Counter):
    def reset(self):
        return self.observe()


class NoBase:
    reset = step = print


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("registered", [False, True])
@pytest.mark.parametrize("env", [OldGym, NoInfo, NoSeed, NoBase])
def test_an_old_gym_env_is_told_the_cure_and_nothing_is_written(env, registered):
    if registered:
        gymnasium.register(name := f"{env.__name__}-v0", env, max_episode_steps=9)
    with pytest.raises(InputError, match=r"gymnasium\.Env"):
        train(name if registered else env, out="runs/old")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulun-v1", {}, "Did you mean 'Pendulum-v1'"),
        ("cartpole", {}, "Did you mean 'CartPole-v"),
        ("absent.py:make", {}, "found no file absent.py"),
        (TOYS, {}, "name the function"),
        (f"{TOYS}:Wlak", {}, "Did you mean 'Walk'"),
        ("absent:Env-v0", {}, "cannot import absent"),
        ("MiniGrid-Absent-v0", {}, r"pip install .gambol.minigrid."),
        ("Pendulum-v1", {"env_kwargs": {"gravity": 1}}, "gravity"),
        ("Pendulum-v1", {"wrappers": ["TimLimit"]}, "Did you mean 'TimeLimit'"),
        ("Pendulum-v1", {"wrappers": ["TimeLimit"]}, "max_episode_steps"),
        ("Pendulum-v1", {"vector": "native"}, "no native vector env"),
        ("Pendulum-v1", {"device": "cuda:99"}, "CUDA devices"),
        ("Pendulum-v1", {"backend": "compiled", "std": "FULL"}, "diagonal"),
        (dict, {}, "not a Gymnasium env"),
    ],
)
def test_bad_envs_are_refused_before_anything_is_written(env, options, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    with pytest.raises(InputError, match=message):
        train(env, out="run", **options)
    assert not Path("run").exists()


def test_an_id_that_a_file_registers_reaches_other_processes():
    Path("own.py").write_text(
        "import gymnasium, toy_envs\nclass Own(toy_envs.Counter): ...\ngymnasium.register('Own-v0', Own)"
    )
    assert train("own.py:Own-v0", vector="subprocess", env_processes=1).results["return_mean"] == 3


def test_stored_arguments_follow_a_moved_file_but_not_another():
    Path("moved").mkdir()
    for path in ("a.py", "moved/a.py", "b.py"):
        Path(path).write_text("from toy_envs import Counter as make")
    agent = train("a.py:make", env_kwargs={"length": 9})
    assert [gambol.evaluate(agent, f"{path}:make")["return_mean"] for path in ("moved/a.py", "b.py")] == [9, 3]


def test_an_argument_that_fails_only_in_step_is_reported_as_the_envs_fault(monkeypatch):
    monkeypatch.setenv("GAMBOL_CORES", "2")
    with pytest.raises(EnvError, match="step raised TypeError"):
        train("Pendulum-v1", env_kwargs={"g": "9.81"})
