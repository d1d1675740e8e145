"""Does the action prior cost return? White noise with and without it, from the same σ and with equal tuning.

Each side tries the same grid on three tuning seeds. Its best setting is then measured on other seeds and episodes.
A third row gives white noise the small σ that the prior leaves, with the prior's setting, to show how much of the
difference a smaller σ alone would make.
"""

from itertools import product
from typing import Any

from harness import Benchmark, Case, each, mean

from gambol.explore import Prior

PRIOR, MILDER = "SE_0.25_1", "SE_0.5_1"
COMMON = {"preset": "none", "noise": "white", "init_std": 1.0, "lr_schedule": "linear"}
SIDES = {"white": {"prior": None}, PRIOR: {"prior": PRIOR}}


def grid(**axes: tuple[Any, ...]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


RATES = (5e-4, 1e-3)
# Steps, evaluation episodes, final seeds, and the settings to try.
TASKS = {
    "Pendulum-v1": (
        100_000,
        100,
        10,
        grid(gamma=(0.95, 0.97, 0.99), learning_rate=RATES)
        + grid(gamma=(0.97, 0.99), learning_rate=(1e-3,), activation=("relu",)),
    ),
    "HalfCheetah-v5": (200_000, 10, 8, grid(gamma=(0.95, 0.98), learning_rate=RATES)),
}
FIXED = {"Pendulum-v1": {}, "HalfCheetah-v5": {"batch_size": 256, "gae_lambda": 0.9}}

if __name__ == "__main__":
    benchmark = Benchmark("smoothness", __doc__)
    variance = Prior(PRIOR).variance
    matched_std = round((variance / (1 + variance)) ** 0.5, 2)
    for task, (steps, episodes, seeds, points) in TASKS.items():
        base, best = COMMON | FIXED[task] | {"steps": steps}, {}
        for side, options in SIDES.items():
            cases = [
                Case(f"tune {task} {side} {point}", task, base | options | point, episodes, 5000) for point in points
            ]
            tuned = benchmark.run(cases, range(100, 103))
            best[side] = max(cases, key=lambda case, tuned=tuned: mean(tuned[case.name])).options
        best[f"white, σ {matched_std}"] = best[PRIOR] | {"prior": None, "init_std": matched_std}
        if task == "Pendulum-v1":  # HalfCheetah keeps more than a third of its jitter under this one
            best[MILDER] = best[PRIOR] | {"prior": MILDER}
        cases = [Case(f"{task} {side}", task, options, episodes) for side, options in best.items()]
        for case, runs in zip(cases, benchmark.run(cases, range(seeds)).values(), strict=True):
            jitters = f"{mean(runs, 'jitter'):.4f} | {mean(runs, 'policy_jitter'):.4f}"
            setting = ", ".join(str(case.options[name]) for name in points[-1] if name in case.options)
            print(f"| {case.name} | {setting} | {mean(runs):.0f} | {jitters} | {each(runs)} |", flush=True)
    benchmark.finish()
