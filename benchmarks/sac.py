"""Stable-Baselines3's SAC on MountainCarContinuous-v0, plain and with pink noise. Only the class differs."""

import gymnasium
import torch
from harness import EVALUATION_SEED, Benchmark, Case, each, mean
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from gambol.sb3 import SmoothSAC

# Long-sighted, with a fixed entropy weight, as this task is usually run.
SETTINGS = {"buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1, "train_freq": 32, "gradient_steps": 32}
SETTINGS |= {"gamma": 0.9999, "tau": 0.01, "learning_starts": 0}


def measure(case, seed):
    torch.set_num_threads(1)
    kind = SmoothSAC if case.options["smooth"] else SAC
    model = kind("MlpPolicy", gymnasium.make(case.env), seed=seed, policy_kwargs={"net_arch": [64, 64]}, **SETTINGS)
    model.learn(case.options["steps"])
    score, _ = evaluate_policy(model, make_vec_env(case.env, 10, seed=EVALUATION_SEED), case.episodes)
    return {"return": round(float(score), 1), "goals": sum(episode["l"] < 999 for episode in model.ep_info_buffer)}


if __name__ == "__main__":
    benchmark = Benchmark("sac", __doc__, measure)
    task = "MountainCarContinuous-v0"
    cases = [Case(name, task, {"smooth": name != "SAC", "steps": 20_000}, 20) for name in ("SAC", "SmoothSAC")]
    for name, runs in benchmark.run(cases, range(5)).items():
        print(f"| {name} | {mean(runs):.1f} | {each(runs)} | {mean(runs, 'goals'):.1f} |")
    benchmark.finish()
