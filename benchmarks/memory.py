"""CartPole without its velocities, with and without a memory."""

import gymnasium
from harness import Benchmark, Case, each, mean


def positions_only() -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1")
    space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


if __name__ == "__main__":
    benchmark = Benchmark("memory", __doc__)
    blind = {"steps": 150_000, "lr_schedule": "linear", "batch_size": 256, "learning_rate": 1e-3}
    cases = [Case(str(kind), "memory:positions_only", blind | {"memory": kind}, 100) for kind in (None, "lstm", "gru")]
    for case, runs in benchmark.run(cases, range(5)).items():
        print(f"| {case} | {mean(runs):.1f} | {each(runs)} |")
    benchmark.finish()
