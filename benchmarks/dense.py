"""Does curiosity harm tasks that do not need it? Each takes its preset."""

import statistics

from harness import Benchmark, Case, each, mean

if __name__ == "__main__":
    benchmark = Benchmark("dense", __doc__)
    cases = [
        Case(f"{task} {signals}", task, {"signals": signals}, 100)
        for task in ("CartPole-v1", "Pendulum-v1")
        for signals in ("none", "curiosity")
    ]
    for name, runs in benchmark.run(cases, range(5)).items():
        spread = statistics.stdev(run["return"] for run in runs)
        print(f"| {name} | {mean(runs):.1f} ± {spread:.1f} | {each(runs)} |")
    benchmark.finish()
