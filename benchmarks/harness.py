"""What the learning benchmarks share: training many seeds on all cores, and keeping each result as it comes."""

import argparse
import json
import multiprocessing
import os
import platform
import statistics
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import filelock

SHARED = Path(__file__).parent.parent.parent / "shared/data"
RESULTS = Path(__file__).parent / "results"
EVALUATION_SEED = 1_000_000  # no tuning has seen the episodes from here on
QUIET = {"vector": "sync", "eval_every": 0, "final_episodes": 0, "quiet": True}


class Case(NamedTuple):
    name: str
    env: str
    options: dict[str, Any]
    episodes: int
    evaluation_seed: int = EVALUATION_SEED


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())
    versions = {name: metadata.version(name) for name in ("torch", "numba", "gymnasium")}
    return {"cpu": cpu, "cores": os.cpu_count(), "python": platform.python_version(), **versions}


def save(name: str, content: dict[str, Any]) -> None:
    """One line for each entry, which keeps diffs readable."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in ({"machine": machine()} | content).items()]
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _lock(name: str) -> filelock.FileLock:
    return filelock.FileLock(Path(tempfile.gettempdir(), f"gambol-benchmark-{name}.lock"))


def keep(name: str, key: str, value: Any) -> None:
    """Add one entry to a file that other processes may be adding to."""
    with _lock(name):
        save(name, kept(name) | {key: value})
    print(key, json.dumps(value), flush=True)


def kept(name: str) -> dict[str, Any]:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def chosen_parts(description: str | None, parts: Iterable[str], work: str) -> argparse.Namespace:
    """The flags of a benchmark that comes in parts."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts), help=f"{', '.join(parts)}; or all")
    parser.add_argument("--work", type=Path, default=Path("runs", work), help="where data and runs are kept")
    parser.add_argument("--keep", action="store_true", help="go on with an interrupted comparison")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    return arguments


def train_and_measure(case: Case, seed: int) -> dict[str, Any]:
    import gambol

    agent = gambol.train(case.env, seed=seed, **QUIET | case.options)
    evaluation = gambol.evaluate(agent, case.env, episodes=case.episodes, seed=case.evaluation_seed)
    figures = {
        "return": evaluation["return_mean"],
        "jitter": agent.results["jitter"],
        "policy_jitter": evaluation["jitter"],
    }
    return {key: None if value is None else float(f"{value:.5g}") for key, value in figures.items()}


def _is_same_case(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(one.get(key) == other[key] for key in Case._fields[1:])


class Benchmark:
    """Runs cases over seeds. With --keep, results already in the file are not measured again."""

    def __init__(
        self,
        name: str,
        description: str | None,
        measure: Callable[[Case, int], Any] = train_and_measure,
        parts: Iterable[str] = (),
    ) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--keep", action="store_true", help="go on with an interrupted benchmark")
        parser.add_argument("--jobs", type=int, default=os.cpu_count())
        if parts:
            parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts), help=", ".join(parts))
            parser.add_argument("--seeds", nargs="+", type=int, help="only these seeds")
        arguments, path = parser.parse_args(), RESULTS / f"{name}.json"
        self._name, self._jobs, self._measure = name, arguments.jobs, measure
        self.parts, self.seeds = getattr(arguments, "parts", []), getattr(arguments, "seeds", None)
        self._kept = json.loads(path.read_text()) if arguments.keep and path.exists() else {}
        self._keeps = arguments.keep
        self._entries: dict[str, Any] = {}

    def run(self, cases: Sequence[Case], seeds: Iterable[int]) -> dict[str, list[dict[str, Any]]]:
        seeds, pending = list(seeds), {}
        with ProcessPoolExecutor(self._jobs, multiprocessing.get_context("spawn")) as pool:
            for case in cases:
                entry = self._entries[case.name] = case._asdict() | {"seeds": {}}
                same = [old for old in self._kept.values() if _is_same_case(old, entry)]
                known = {seed: result for old in same for seed, result in old["seeds"].items()}
                entry["seeds"] |= known
                for seed in seeds:
                    if str(seed) not in known:
                        pending[pool.submit(self._measure, case, seed)] = entry, seed
            for future in as_completed(pending):
                entry, seed = pending[future]
                entry["seeds"][str(seed)] = future.result()
                self._save(entry)
        return {case.name: [self._entries[case.name]["seeds"][str(seed)] for seed in seeds] for case in cases}

    def _save(self, entry: dict[str, Any]) -> None:
        """With --keep, other processes may be adding other seeds or cases to the same file."""
        with _lock(self._name):
            others = kept(self._name) if self._keeps else {}
            stored = others.get(entry["name"], {})
            if _is_same_case(stored, entry):
                entry["seeds"] = stored["seeds"] | entry["seeds"]
            entry["seeds"] = dict(sorted(entry["seeds"].items()))
            save(self._name, (others or self._entries) | {entry["name"]: entry})

    def finish(self) -> None:
        save(self._name, self._entries)


def mean(results: Sequence[dict[str, Any]], key: str = "return") -> float:
    return statistics.fmean(result[key] for result in results)


def each(results: Sequence[dict[str, Any]]) -> str:
    return ", ".join(f"{result['return']:.{0 if abs(result['return']) >= 100 else 1}f}" for result in results)
