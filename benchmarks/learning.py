"""The return of each task's preset, on the compiled path and on the reference path."""

from harness import Benchmark, Case, each, mean

from gambol.config.algorithm_spec import FAMILIES
from gambol.config.algorithms import ALGORITHMS

TARGETS = {
    ("ppo", "CartPole-v1"): 495,
    ("ppo", "Pendulum-v1"): -175,
    ("ppo", "Acrobot-v1"): -85,
    ("ppo", "MountainCarContinuous-v0"): 90,
    ("a2c", "CartPole-v1"): 495,
    ("a2c", "MountainCarContinuous-v0"): 90,
}

if __name__ == "__main__":
    benchmark = Benchmark("learning", __doc__)
    cases = [
        Case(f"{algo} {task} {backend}", task, preset | {"algo": algo, "backend": backend}, 10 if "v5" in task else 100)
        for backend in ("compiled", "torch")
        for algo, spec in ALGORITHMS.items()
        for task, preset in spec.presets.items()
        if algo != "a3c" and task not in FAMILIES and (backend == "compiled" or (algo, task) in TARGETS)
    ]
    for case, runs in zip(cases, benchmark.run(cases, range(5)).values(), strict=True):
        target = TARGETS.get((case.options["algo"], case.env), "")
        print(f"| {case.name} | {case.options['steps']:,} | {target} | {mean(runs):.1f} | {each(runs)} |")
    benchmark.finish()
