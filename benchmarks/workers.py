"""A3C and workers: learning, scaling, a lost node, and the learner's load. Each part adds to results/workers.json.

    python benchmarks/workers.py PART...

It runs itself in a network namespace. The part `nodes` needs root, and `rllib` needs `pip install "ray[rllib]"`.
"""

import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import gymnasium as gym
import harness
import numpy as np
from chase import Chase
from harness import EVALUATION_SEED, QUIET

import gambol
from gambol.distributed.cluster import open_cluster
from gambol.distributed.pool import Pool

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import isolation

keep = partial(harness.keep, "workers")
LEARNING = {
    "CartPole-v1": ("CartPole-v1", {}),
    "MountainCarContinuous-v0": ("MountainCarContinuous-v0", {}),
    "CartPole-v1 without velocities": ("memory:positions_only", {"memory": "gru", "preset": "CartPole-v1"}),
}


def learn(name, seed, **more):
    env, options = LEARNING[name]
    agent = gambol.train(env, algo="a3c", seed=seed, **QUIET | options | more)
    return round(gambol.evaluate(agent, env, episodes=50, seed=EVALUATION_SEED)["return_mean"], 1)


def learning():
    with open_cluster(None, 2):
        for name in LEARNING:
            if not (KEEP and name in harness.kept("workers")):
                keep(name, [learn(name, seed) for seed in range(5)])


class Waiting(gym.Wrapper):
    """Waits 5 ms a step. With `claim`, the first worker to make that folder waits ten times as long."""

    def __init__(self, claim=None):
        super().__init__(gym.make("CartPole-v1"))
        self._claim, self._seconds = claim, 0.005

    def step(self, action):
        if self._claim:
            with suppress(FileExistsError):
                os.mkdir(self._claim)
                self._seconds *= 10
            self._claim = None
        time.sleep(self._seconds)
        return self.env.step(action)


def steps_per_second(env, seconds=12, **options):
    """After the first fifth of the time."""
    marks = []

    def until_over(metrics):
        marks.append((time.perf_counter(), metrics["time/total_timesteps"]))
        return marks[-1][0] - marks[0][0] < seconds

    gambol.train(env, steps=10**9, preset="none", callback=until_over, **QUIET | options)
    elapsed, steps = np.subtract(marks[-1], marks[len(marks) // 5])
    return round(steps / elapsed)


def scaling():
    with open_cluster(None, 4):
        for algo in ("a3c", "a2c"):
            measure = partial(steps_per_second, seconds=8, algo=algo, envs=1, n_steps=10)
            found = {f"{count} workers": measure(Waiting, workers=count) for count in (1, 4)}
            with tempfile.TemporaryDirectory() as folder:
                found["4, one slow"] = measure(partial(Waiting, f"{folder}/slow"), workers=4)
            keep(f"waiting {algo}", found)


def rllib():
    """2 workers of 4 envs, 2,048 steps an update, minibatches of 64, 10 epochs, and two 64×64 tanh networks."""
    from ray.rllib.algorithms.ppo import PPOConfig

    with open_cluster(None, 2):
        config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=2, num_envs_per_env_runner=4)
        config = config.training(train_batch_size_per_learner=2048, minibatch_size=64, num_epochs=10, lr=3e-4)
        config = config.rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
        peer = config.build_algo()
        peer.train()
        started = time.perf_counter()
        for _ in range(2):
            peer.train()
        found = {"RLlib": round(2 * 2048 / (time.perf_counter() - started))}
        peer.stop()
        found |= {f"gambol, {count} workers": steps_per_second("CartPole-v1", 8, workers=count) for count in (2, 0)}
    keep("ppo", found)


def load():
    """The bytes of each message, and the CPU time of the learner's whole process for each gradient."""
    tasks = {"CartPole-v1": ("CartPole-v1", {}), "64×64 pixels": (lambda: Chase(64), {"frame_stack": 3})}
    with open_cluster(None, 1):
        for name, (env, options) in tasks.items():
            sizes, marks, send, receive = {}, [], Pool.send, Pool.receive

            def sending(pool, worker, method, *arguments, sizes=sizes, send=send):
                if method == "fragment" and "to a worker" not in sizes:
                    sizes["to a worker"] = len(pickle.dumps(arguments))
                send(pool, worker, method, *arguments)

            def receiving(pool, sizes=sizes, receive=receive):
                if (reply := receive(pool)).method == "fragment" and "from a worker" not in sizes:
                    sizes["from a worker"] = len(pickle.dumps(reply.value))
                return reply

            def mark(_, marks=marks):
                marks.append((time.process_time(), time.perf_counter()))

            Pool.send, Pool.receive = sending, receiving
            gambol.train(env, algo="a3c", workers=1, steps=6000, preset="none", callback=mark, **QUIET | options)
            Pool.send, Pool.receive = send, receive
            learner, turn = (1000 * np.subtract(marks[-1], marks[100]) / (len(marks) - 101)).round(2).tolist()
            keep(f"load {name}", sizes | {"learner ms": learner, "round trip ms": turn})


def nodes():
    """A head here, and a second node in a namespace of its own, which is killed whole in mid-run."""
    import ray

    psutil = importlib.import_module("psutil")  # Ray brings its own

    def shell(line, inside=None):
        subprocess.run([*["nsenter", f"--net=/proc/{inside}/ns/net"] * bool(inside), "sh", "-c", line], check=True)

    def kill(process):
        with suppress(psutil.Error):
            for member in [root := psutil.Process(process.pid), *root.children(recursive=True)]:
                with suppress(psutil.Error):
                    member.send_signal(signal.SIGKILL)

    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}
    ray._raylet.Config.initialize("")
    start, address = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"], "10.77.0.1:6379"
    with ExitStack() as stack:

        def launch(*words):
            stack.callback(kill, process := subprocess.Popen(words, stdout=subprocess.DEVNULL))
            return process

        holder, folder = (
            launch("unshare", "--net", "sleep", "infinity"),
            stack.enter_context(tempfile.TemporaryDirectory()),
        )
        time.sleep(1)
        shell(f"ip link add near type veth peer name far netns {holder.pid}")
        for link, host, inside in (("near", 1, None), ("far", 2, holder.pid)):
            shell(f"ip link set lo up && ip address add 10.77.0.{host}/24 dev {link} && ip link set {link} up", inside)
        launch(*start, "--head", "--node-ip-address=10.77.0.1", "--include-dashboard=false", f"--temp-dir={folder}")
        enter = "nsenter", f"--net=/proc/{holder.pid}/ns/net"
        second = launch(*enter, *start, f"--address={address}", "--node-ip-address=10.77.0.2")
        time.sleep(30)
        found = {}

        def places():
            alive = (actor for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE")
            return sorted(actor["Address"]["IPAddress"] for actor in alive)

        def pull_the_plug(metrics):
            found.update(steps=metrics["time/total_timesteps"], replaced=metrics["workers/replaced"])
            if "killed at" not in found and found["steps"] > 50_000:
                found.update({"workers before": places(), "killed at": found["steps"]})
                kill(second)
            if found["steps"] >= 300_000:
                found["workers after"] = places()

        score = learn("CartPole-v1", 0, address=address, callback=pull_the_plug)
        keep("nodes", found | {"return": score})


PARTS = {"learning": learning, "scaling": scaling, "rllib": rllib, "load": load, "nodes": nodes}

if __name__ == "__main__":
    if "GAMBOL_ISOLATED" not in os.environ:
        program = [*isolation.prefix(), sys.executable, *sys.argv]
        os.execvpe(program[0], program, os.environ | {"GAMBOL_ISOLATED": "1" * bool(isolation.prefix())})
    arguments = harness.chosen_parts(__doc__, PARTS, "benchmark-workers")
    KEEP = arguments.keep
    for part in arguments.parts:
        if part == "nodes" and not os.environ["GAMBOL_ISOLATED"]:
            sys.exit("The part `nodes` needs network namespaces.")
        PARTS[part]()
