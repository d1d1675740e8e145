"""gail from ten demonstrations, with the env's reward off. Each task takes its preset.

A positive reward can teach an agent to survive whatever it imitates, so CartPole also gets demonstrations of noise.
"""

import os
import tempfile

from harness import QUIET, Benchmark, Case, each, mean

import gambol

if __name__ == "__main__":
    benchmark, cases = Benchmark("imitation", __doc__), []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for task, teacher in (("CartPole-v1", "expert"), ("CartPole-v1", "noise"), ("Pendulum-v1", "expert")):
            agent, demos = gambol.train(task, seed=1000, **QUIET) if teacher == "expert" else None, f"{task}-{teacher}"
            shown = gambol.record(agent, task, episodes=10, frames=False, out=demos, quiet=True)["return_mean"]
            signals = [f"gail:demos={demos}", "extrinsic:strength=0"]
            cases.append(Case(f"{task}, {teacher} at {shown:.0f}", task, {"signals": signals}, 100))
        for name, runs in benchmark.run(cases, range(5)).items():
            print(f"| {name} | {mean(runs):.0f} | {each(runs)} |")
    benchmark.finish()
