"""SAC's returns with its one default setting: MuJoCo's walkers, a sparse swing-up and two goal envs.

Tuning used seeds from 100 on, and never saw Ant. A run takes several minutes for each 100k steps, so name the parts to
run, and go on with --keep.
"""

import statistics
import time

from harness import EVALUATION_SEED, QUIET, Benchmark, Case, each, mean

# Returns at 100k steps on the v4 tasks, from the result files of the SimbaV2, XQC and FlashSAC projects.
SAC = {"HalfCheetah-v5": 6156, "Hopper-v5": 1104, "Walker2d-v5": 690, "Ant-v5": 747}
XQC = {"HalfCheetah-v5": 8597, "Hopper-v5": 2828, "Walker2d-v5": 3612, "Ant-v5": 3018}
SWING_UP = "dm_control/cartpole-swingup_sparse-v0"
WHITE = {"noise": "WHITE"}
CURVE = {"eval_every": 5000, "eval_episodes": 5}


def case(name, env, *, steps, episodes=10, **options):
    return Case(name, env, {"algo": "sac", "steps": steps} | options, episodes)


PARTS = {
    "walkers": [case(task, task, steps=100_000) for task in SAC],
    "white": [case(f"{task} white", task, steps=100_000, **WHITE) for task in SAC],
    "sparse": [case("swing-up", SWING_UP, steps=100_000)],
    "sparse-white": [case("swing-up white", SWING_UP, steps=100_000, **WHITE)],
    "reach": [case("FetchReach", "FetchReach-v4", steps=10_000, episodes=100)],
    "push": [case("FetchPush", "FetchPush-v4", steps=250_000, episodes=100)],
    "longer": [case(f"{task} 300k", task, steps=300_000) for task in SAC],
}
SEEDS = {"push": 3}


def measure(case, seed):
    """The last policy's figures without noise, and evaluations along the way as (steps, CPU seconds, return)."""
    import gambol

    curve = []
    clock = {"last": None, "seconds": 0.0}

    def watch(metrics):
        # The update that ends with an evaluation is left out of the time, which is one update in 600.
        now = time.process_time()
        if "eval/mean_reward" in metrics:
            curve.append(
                [metrics["time/total_timesteps"], round(clock["seconds"]), round(metrics["eval/mean_reward"], 1)]
            )
        elif clock["last"] is not None:
            clock["seconds"] += now - clock["last"]
        clock["last"] = now

    agent = gambol.train(case.env, seed=seed, callback=watch, **QUIET | CURVE | case.options)
    evaluation = gambol.evaluate(agent, case.env, episodes=case.episodes, seed=EVALUATION_SEED)
    return {
        "return": round(evaluation["return_mean"], 1),
        "success": evaluation["success_rate"],
        "jitter": float(f"{agent.results['jitter']:.4g}"),
        "policy_jitter": float(f"{evaluation['jitter']:.4g}"),
        "seconds": round(clock["seconds"]),
        "curve": curve,
    }


if __name__ == "__main__":
    benchmark = Benchmark("off_policy", __doc__, measure, parts=PARTS)
    for part in benchmark.parts:
        results = benchmark.run(PARTS[part], benchmark.seeds or range(SEEDS.get(part, 5)))
        for name, runs in results.items():
            success = "" if runs[0]["success"] is None else f"{mean(runs, 'success'):.0%}"
            seconds = statistics.median(run["seconds"] for run in runs)
            print(f"| {name} | {mean(runs):.0f} | {success} | {mean(runs, 'jitter'):.3g} | {seconds} | {each(runs)} |")
        if part == "walkers":
            print(f"Mean share of XQC's: {statistics.fmean(mean(results[task]) / XQC[task] for task in XQC):.2f}")
