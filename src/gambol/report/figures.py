"""Closing figures in words, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

from gambol.report.display import number


def describe_timing(results: Mapping[str, Any]) -> dict[str, str]:
    """Label the figures of a command that ran in real time."""
    lines = {}
    if "actions_on_time" in results:
        lines["on time"] = f"{results['actions_on_time']:.2%}"
        lines["missed deadlines"] = f"{results['missed_deadlines']:,}"
        lines["longest delay"] = f"{results['worst_late_ms']:.1f} ms"
        lines["control rate"] = f"{results['control_hz']:,.1f} Hz"
    if "updates_per_step" in results:
        lines["updates per step"] = number(results["updates_per_step"])
    return lines


def describe_results(results: Mapping[str, Any]) -> dict[str, str]:
    """Label each figure that a training or an evaluation has."""
    lines = {}
    if results.get("return_mean") is not None:
        lines["return"] = f"{number(results['return_mean'])} ± {number(results['return_std'])}"
    if results.get("success_rate") is not None:
        lines["success rate"] = f"{results['success_rate']:.0%}"
    if results.get("return_mean") is None and results.get("training_return_mean") is not None:
        lines["return in training"] = number(results["training_return_mean"])
        if results.get("training_success_rate") is not None:
            lines["success in training"] = f"{results['training_success_rate']:.0%}"
    labels = {
        "sampled_return_mean": "return with noise",
        "jitter": "jitter in training" if "steps" in results else "jitter",
        "policy_jitter": "jitter without noise",
        "episodes": "episodes",
        "length_mean": "episode length",
    }
    lines |= {label: number(results[key]) for key, label in labels.items() if results.get(key) is not None}
    lines |= describe_timing(results)
    if "steps" in results:
        lines["steps"] = f"{results['steps']:,} in {results['seconds']:,.1f} s"
    if results.get("evaluation_steps"):
        lines["steps in evaluations"] = f"{results['evaluation_steps']:,} more"
    return lines
