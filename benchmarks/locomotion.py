"""PPO on Hopper, HalfCheetah and Walker2d at 1M steps, with one setting for all three: the general defaults."""

import time

from harness import EVALUATION_SEED, Benchmark, Case, each, mean, train_and_measure

CLEANRL = {"Hopper-v5": 2383, "HalfCheetah-v5": 1443, "Walker2d-v5": 2288}  # published for v4, of training episodes


def measure(case, seed):
    """CleanRL reports the return of training episodes, so that is kept too."""
    started, rows = time.process_time(), []
    if case.name.endswith("Stable-Baselines3"):
        found = stable_baselines3(case, seed)
    else:
        found = train_and_measure(case._replace(options=case.options | {"callback": rows.append}), seed)
        found["training"] = round(rows[-1]["rollout/ep_rew_mean"], 1)
    return found | {"seconds": round(time.process_time() - started)}


def stable_baselines3(case, seed):
    """Its defaults with VecNormalize, which are nearly CleanRL's."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    env = VecNormalize(make_vec_env(case.env, seed=seed))
    model, env.training = PPO("MlpPolicy", env, seed=seed).learn(case.options["steps"]), False
    env.seed(EVALUATION_SEED)
    training = sum(episode["r"] for episode in model.ep_info_buffer) / len(model.ep_info_buffer)
    return {"return": round(float(evaluate_policy(model, env, case.episodes)[0]), 1), "training": round(training, 1)}


if __name__ == "__main__":
    benchmark, setting = Benchmark("mujoco", __doc__, measure), {"steps": 1_000_000, "preset": "none"}
    noises = {"default": {}, "white": {"noise": "WHITE"}}
    cases = [Case(f"{task} {name}", task, setting | own, 20) for name, own in noises.items() for task in CLEANRL]
    results = benchmark.run(cases, range(5))
    results |= benchmark.run([Case("Hopper-v5 Stable-Baselines3", "Hopper-v5", {"steps": 1_000_000}, 20)], range(3))
    for name, runs in results.items():
        figures = (f"{mean(runs, key):.4g}" for key in ("training", "return", "jitter", "seconds") if key in runs[0])
        print(f"| {name} | {CLEANRL[name.split()[0]]} | {' | '.join(figures)} | {each(runs)} |")
    benchmark.finish()
