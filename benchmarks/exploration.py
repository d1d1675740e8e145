"""Noises and priors side by side, under PPO's general defaults. The default exploration is chosen from this table."""

from harness import Benchmark, Case, mean

TASKS = {"MountainCarContinuous-v0": 50_000, "Pendulum-v1": 100_000, "Hopper-v5": 80_000, "HalfCheetah-v5": 120_000}
# (noise, prior, cond_noise). The slower MuJoCo tasks take only the first list.
EVERYWHERE = [
    ("WHITE", None, 0),
    ("COLOR_0.25", None, 0),
    ("COLOR_0.5", None, 0),
    ("PINK", None, 0),
    ("WHITE", "SE_0.25_1", 0),
    ("WHITE", "BROWN_0.05", 0),
]
CLASSIC_ONLY = [
    *((noise, None, 0) for noise in ("SHORTPINK", "PERLIN", "SYNCPERLIN", "HARMONICPERLIN")),
    *((noise, None, 0) for noise in ("DIRTYPERLIN", "RAYLEIGHPERLIN", "SDE")),
    ("WHITE", "PINK", 0),
    ("WHITE", "RBF_1", 0),
    ("WHITE", "RBF_0.1", 0.3),
]

if __name__ == "__main__":
    benchmark = Benchmark("exploration", __doc__)
    print("| Noise | Prior |", " | ".join(TASKS), "|")
    for noise, prior, cond_noise in EVERYWHERE + CLASSIC_ONLY:
        options = {"preset": "none", "noise": noise, "prior": prior, "cond_noise": cond_noise}
        cases = [
            Case(f"{task} {noise} {prior}", task, options | {"steps": steps}, 5 if "v5" in task else 30, 500_000)
            for task, steps in TASKS.items()
            if "v5" not in task or (noise, prior, cond_noise) in EVERYWHERE
        ]
        cells = [
            f"{mean(runs):.0f} / {mean(runs, 'jitter'):.3f}" for runs in benchmark.run(cases, range(10, 15)).values()
        ]
        shown = f"`{prior}`" + f", {cond_noise}" * bool(cond_noise) if prior else ""
        print(f"| `{noise}` | {shown} |", " | ".join(cells + [""] * (len(TASKS) - len(cells))), "|", flush=True)
    benchmark.finish()
