"""PPO on Hopper, HalfCheetah and Walker2d at 1M steps, with one setting for all three: the preset MuJoCo."""

import statistics
import time

from harness import EVALUATION_SEED, Benchmark, Case, each, mean, train_and_measure

CLEANRL = {"Hopper-v5": 2383, "Walker2d-v5": 2288, "HalfCheetah-v5": 1443}  # published for v4, of training episodes
NOISES = {"default": {}, "white": {"noise": "WHITE"}}
SETTING = {"steps": 1_000_000, "preset": "MuJoCo"}
CASES = [Case(f"{task} {name}", task, SETTING | own, 20) for task in CLEANRL for name, own in NOISES.items()]
PEER = Case("Hopper-v5 Stable-Baselines3", "Hopper-v5", {"steps": 1_000_000}, 20)


def measure(case, seed):
    """CleanRL reports the return of training episodes, so that is kept too."""
    started, rows = time.perf_counter(), []
    if case.name == PEER.name:
        found = stable_baselines3(case, seed)
    else:
        found = train_and_measure(case._replace(options=case.options | {"callback": rows.append}), seed)
        found["training"] = round(rows[-1]["rollout/ep_rew_mean"], 1)
    return found | {"seconds": round(time.perf_counter() - started)}


def stable_baselines3(case, seed):
    """Its defaults with VecNormalize, which are nearly CleanRL's. Rollouts come from 8 envs, as gambol's do."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    env = VecNormalize(make_vec_env(case.env, 8, seed=8 * seed))
    model, env.training = PPO("MlpPolicy", env, n_steps=256, seed=8 * seed).learn(case.options["steps"]), False
    env.seed(EVALUATION_SEED)
    training = sum(episode["r"] for episode in model.ep_info_buffer) / len(model.ep_info_buffer)
    return {"return": round(float(evaluate_policy(model, env, case.episodes)[0]), 1), "training": round(training, 1)}


if __name__ == "__main__":
    benchmark = Benchmark("locomotion", __doc__, measure)
    results = benchmark.run(CASES, range(5)) | benchmark.run([PEER], range(3))
    for name, runs in results.items():
        figures = (f"{mean(runs, key):.4g}" for key in ("training", "return", "jitter") if key in runs[0])
        seconds = statistics.median(run["seconds"] for run in runs)
        print(f"| {name} | {CLEANRL[name.split()[0]]} | {' | '.join(figures)} | {seconds} | {each(runs)} |")
    benchmark.finish()
