"""Check every CUDA path against the CPU, and then time it. It is sized to take under 8 minutes on one GPU.

A check makes the same few seeded updates on both devices, in float32. Its figure is the distance between the two sets
of weights, as a share of how far the CPU's have moved. A timing runs for a fixed time, and leaves out its first
updates. `--device cpu --tiny` runs the whole script at a size that a laptop can manage.
"""

import argparse
import runpy
import statistics
import sys
import tempfile
import time
import timeit
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from chase import Chase
from harness import QUIET, keep

import gambol

# Adam and Muon give even a tiny gradient a whole step, which magnifies differences in rounding.
WEIGHT_TOLERANCE = 0.05
PREDICTION_TOLERANCE = 0.02  # Rounding may tip a token, on which the later ones depend.
POINT_TOLERANCE = 0.01  # pixels
NO_LEARNING = 1e-12  # as a learning rate, this leaves the first weights
TIMED_SECONDS = 5  # of each timing
AGENT = QUIET | {"vector": "auto", "backend": "torch", "noise": "white", "preset": "none"}
NARROW = {"width": 64, "layers": 2, "heads": 2, "tokenizer_width": 32, "tokenizer_layers": 1, "horizon": 2}
FEW_CLIPS = {"batch_size": 2, "tokenizer_batch": 4, "accumulate": 1}
BRIEF_EVALUATION = {"clips": 2, "validations": 1, "quiet": True}
Drones = runpy.run_path(str(Path(__file__).parent.parent / "examples/tensor_drone.py"))["Drones"]
Figures = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    """What all parts share. `data` holds recorded episodes of `Chase`."""

    device: str
    is_tiny: bool
    data: Path

    @property
    def seconds(self) -> float:
        """The length of one timing."""
        return 0.5 if self.is_tiny else TIMED_SECONDS


class SameDrones(Drones):
    """A generator on a GPU draws other numbers from the same seed, so these drones draw their starts on the CPU."""

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        super().__init__(num_envs, device)
        self.generator = torch.Generator()

    def draw_starts(self) -> torch.Tensor:
        return (2 * torch.rand(self.num_envs, 6, generator=self.generator).to(self.device) - 1) * self.spread


class Timer:
    """A callback that notes when each update ends, and ends the run or its stage once `seconds` have passed."""

    _LEAST_UPDATES = 4

    def __init__(self, seconds: float, *, counts: str | None = None) -> None:
        self._seconds = seconds
        self._counts = counts
        self._times: dict[str, list[float]] = defaultdict(list)

    def __call__(self, metrics: dict[str, float]) -> bool:
        """Metrics are plain numbers, so the device has finished the update by now."""
        stage = next((tag.partition("/")[0] for tag in metrics if tag.endswith("/grad_norm")), "train")
        if self._counts is not None and self._counts not in metrics:
            return True
        times = self._times[stage]
        times.append(time.perf_counter())
        return len(times) < self._LEAST_UPDATES or times[-1] - times[0] < self._seconds

    def rates(self, *, per_update: int = 1, unit: str = "updates") -> Figures:
        """From the median time of an update in each stage, which neither a first update nor a validation moves."""
        rates = {}
        for stage, times in self._times.items():
            seconds = statistics.median(later - earlier for earlier, later in pairwise(times))
            rates[f"{stage} {unit}/s"] = float(f"{per_update / seconds:.3g}")
        return rates


def weights_of(model: Any) -> torch.Tensor:
    module = model.policy if hasattr(model, "policy") else model.network
    return torch.cat([weights.detach().flatten().cpu().double() for weights in module.parameters()])


def check_learning(train: Callable[..., Any], bench: Bench) -> Figures:
    """`train` takes a device and a learning rate, and makes a few seeded updates."""
    first = weights_of(train(device="cpu", learning_rate=NO_LEARNING))
    expected = weights_of(train(device="cpu"))
    found = weights_of(train(device=bench.device))
    error = float((found - expected).norm() / (expected - first).norm())
    if not error <= WEIGHT_TOLERANCE:
        raise AssertionError(f"the weights differ from the CPU's by {error:.3g} of their movement")
    return {"weight error": float(f"{error:.2g}")}


def time_agent(env: Any, bench: Bench, *, counts: str | None = None, **options: Any) -> Figures:
    timer = Timer(bench.seconds, counts=counts)
    gambol.train(env, device=bench.device, steps=10**9, callback=timer, **AGENT | options)
    return timer.rates(per_update=options["envs"] * options["n_steps"], unit="steps")


def ppo_on_pixels(bench: Bench) -> Figures:
    env = partial(Chase, side=40 if bench.is_tiny else 64)
    small = AGENT | {"envs": 4, "n_steps": 8, "steps": 64, "batch_size": 16, "n_epochs": 1, "image_features": 32}
    figures = check_learning(partial(gambol.train, env, **small), bench)
    extras = {"memory": "lstm", "prior": "RBF_1", "signals": ["curiosity"]}
    figures["with memory, prior and curiosity"] = check_learning(partial(gambol.train, env, **small | extras), bench)
    figures["with objects"] = check_learning(partial(gambol.train, env, **small, objects="shapes"), bench)
    size = {"envs": 4, "n_steps": 4, "n_epochs": 1} if bench.is_tiny else {"envs": 16, "n_steps": 128}
    return figures | time_agent(env, bench, **size)


def sac_on_pixels(bench: Bench) -> Figures:
    env = partial(Chase, side=40 if bench.is_tiny else 64)
    sac = {"algo": "sac", "envs": 1, "n_steps": 8, "learning_starts": 16, "buffer_size": 20_000}
    small = sac | {"batch_size": 8, "hidden": (32, 32), "critic_hidden": (32, 32)}
    figures = check_learning(partial(gambol.train, env, steps=32, **AGENT | small), bench)
    return figures | time_agent(env, bench, counts="train/n_updates", **small if bench.is_tiny else sac)


def tensor_simulator(bench: Bench) -> Figures:
    """A wrapper sends each step through the host. The check compares with that path, and the timing shows its cost."""
    through_host = {"wrappers": [lambda env: env]}

    def train(device: str, **options: Any) -> Any:
        small = {"envs": 64, "n_steps": 16, "steps": 3 * 64 * 16, "batch_size": 256, "n_epochs": 2}
        path = {} if device == bench.device else through_host
        return gambol.train(SameDrones, device=device, **AGENT | small | path | options)

    figures = check_learning(train, bench)
    for envs, path in ((64, {}), (640, {})) if bench.is_tiny else ((4096, {}), (40_960, {}), (4096, through_host)):
        size = {"envs": envs, "n_steps": 24, "batch_size": 6 * envs, "n_epochs": 5}
        figures[f"{envs} envs{' through the host' if path else ''}"] = time_agent(Drones, bench, **size | path)
    return figures


def imitation(bench: Bench) -> Figures:
    small = {"batch_size": 8, "width": 32, "size": 32}
    imitate = partial(gambol.imitate, bench.data, quiet=True)
    figures = check_learning(partial(imitate, steps=4, **small), bench)
    timer = Timer(bench.seconds)
    imitate(steps=10**6, device=bench.device, callback=timer, **small if bench.is_tiny else {})
    return figures | timer.rates()


def video_model(preset: str, bench: Bench) -> Figures:
    """The learning is checked on a narrow model of the preset's form, and the prediction at the preset's own size."""
    train = partial(gambol.train_world, bench.data, preset=preset, camera="image", **BRIEF_EVALUATION)
    narrow = NARROW | FEW_CLIPS | {"size": 64, "precision": "float32"}
    figures = check_learning(partial(train, steps=4, tokenizer_share=0.5, **narrow), bench)

    timer = Timer(bench.seconds)
    world = train(steps=10**6, device=bench.device, callback=timer, **narrow if bench.is_tiny else {})
    tune = {"group": 2} if bench.is_tiny else {}
    gambol.tune_world(world, steps=10**6, device=bench.device, callback=timer, **BRIEF_EVALUATION | tune)
    figures |= timer.rates()

    episode = gambol.episodes.open_episodes(bench.data)[0]
    frames = episode.frames["image"]
    started = time.perf_counter()
    world.plan(frames[:2], frames[5], steps=2, population=16, elites=4, iterations=1)
    figures["plan seconds"] = round(time.perf_counter() - started, 2)
    return figures | check_prediction(world, frames[:2], episode.actions[1:2], bench)


def check_prediction(world: Any, context: np.ndarray, actions: np.ndarray, bench: Bench) -> Figures:
    """Compare the log-likelihood of a predicted frame's tokens. Mixed precision is reported, and need not be close."""
    world.save(bench.data.parent / "world")
    expected = gambol.load(bench.data.parent / "world").imagine(context, actions).log_likelihood.sum()
    errors = {}
    for precision, mixes in (("the run's precision", world.network.mixes_precision), ("float32", False)):
        world.network.mixes_precision = mixes
        errors[precision] = abs(world.imagine(context, actions).log_likelihood.sum() / expected - 1)
    if not (errors["float32"] <= PREDICTION_TOLERANCE and np.isfinite(list(errors.values())).all()):
        raise AssertionError(f"a prediction differs from the CPU's: {errors}")
    return {f"prediction error in {precision}": float(f"{error:.2g}") for precision, error in errors.items()}


def control_model(bench: Bench) -> Figures:
    """Both stages are checked with objects pasted, and then timed at the defaults of a GPU."""
    train = partial(gambol.train_world, bench.data, kind="control", camera="image", size=64, **BRIEF_EVALUATION)
    small = {"preset": "tiny", "batch_size": 16, "tokenizer_batch": 6, "precision": "float32", "objects": "shapes"}
    figures = check_learning(partial(train, steps=4, tokenizer_share=0.5, **small), bench)

    timer = Timer(bench.seconds)
    world = train(steps=10**6, device=bench.device, callback=timer, **small if bench.is_tiny else {})
    frames = gambol.episodes.open_episodes(bench.data, size=64)[0].frames["image"]
    for contexts in (1, 2 if bench.is_tiny else 256):
        plan = partial(world.plan, np.stack([frames[:2]] * contexts), np.stack([frames[5]] * contexts), steps=5)
        figures[f"seconds to plan for {contexts}"] = round(min(timeit.repeat(plan, number=1, repeat=3)), 3)
    return figures | timer.rates()


def whole_loop(bench: Bench) -> Figures:
    """Two brief rounds, in which exploring and practising plan on the device. The model must then load on the CPU."""
    out = bench.data.parent / "loop"
    brief = {"steps": 600, "updates": 8, "rounds": 2, "stride": 2, "size": 32, "preset": "tiny", "clips": 2}
    world = gambol.loop_world(Chase, out=out, device=bench.device, precision="float32", quiet=True, **brief)
    frames = gambol.episodes.open_episodes(out / "episodes")[0].frames[world.cameras[0]]
    error = float(np.abs(world.points(frames) - gambol.load(out).points(frames)).max())
    if not error <= POINT_TOLERANCE:
        raise AssertionError(f"the points differ from the CPU's by {error:.3g} pixels")
    return {"point error": float(f"{error:.2g}")}


PARTS: dict[str, Callable[[Bench], Figures]] = {
    "ppo": ppo_on_pixels,
    "sac": sac_on_pixels,
    "simulator": tensor_simulator,
    "imitate": imitation,
    "control": control_model,
    "loop": whole_loop,
    "video-small": partial(video_model, "small"),
    "video-base": partial(video_model, "base"),
}


def run_part(name: str, bench: Bench) -> bool:
    """Print a part's figures, and on a GPU also keep them. A failure is shown, and the other parts still run."""
    started = time.perf_counter()
    try:
        figures = PARTS[name](bench) | {"seconds": round(time.perf_counter() - started)}
    except Exception:
        print(f"{name} FAILED\n{traceback.format_exc()}", flush=True)
        return False
    if bench.is_tiny or not bench.device.startswith("cuda"):
        print(name, figures, flush=True)
    else:
        keep("gpu", name, figures | {"gpu": torch.cuda.get_device_name(bench.device)})
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all if none is named")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="narrow models and brief timings, which are not kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    if arguments.device.startswith("cuda") and not torch.cuda.device_count():
        parser.error("torch sees no CUDA device. To try the script itself, give --device cpu --tiny")
    torch.backends.cudnn.allow_tf32 = False  # Otherwise convolutions round to 10 bits, and no check could be tight.

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.device, arguments.tiny, data=Path(folder, "data"))
        env = Chase(side=64 if bench.is_tiny else 128)
        gambol.record(None, env, out=bench.data, episodes=4 if bench.is_tiny else 20, size=None, quiet=True)
        passed = [run_part(name, bench) for name in arguments.parts or PARTS]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
