"""The return of each preset, on the compiled path and on the reference path."""

from harness import Benchmark, Case, each, mean

from gambol.config.presets import PRESETS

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
    for backend in ("compiled", "torch"):
        for algo, task in ((algo, task) for algo, tuned in PRESETS.items() for task in tuned):
            if backend == "compiled" or (algo, task) in TARGETS:
                options = PRESETS[algo][task] | {"algo": algo, "backend": backend}
                case = Case(f"{algo} {task} {backend}", task, options, 10 if "v5" in task else 100)
                runs = benchmark.run([case], range(5))[case.name]
                target = TARGETS.get((algo, task), "")
                print(
                    f"| {case.name} | {options['steps']:,} | {target} | {mean(runs):.1f} | {each(runs)} |", flush=True
                )
    benchmark.finish()
