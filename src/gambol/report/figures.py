"""Closing figures in words, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

from gambol.report.display import number

_WORLD_ROWS = {
    "before": "before tuning, sampled",
    "after": "after tuning, sampled",
    "before_cool": "before tuning, cool",
    "cool": "model, cool",
    "before_greedy": "before tuning, greedy",
    "model": "model, greedy",
    "sampled": "model, sampled",
    "search_agreement": "search by agreement",
    "search_likelihood": "search by likelihood",
    "beam_agreement": "beam by agreement",
    "beam_likelihood": "beam by likelihood",
    "upper_bound": "upper bound: picked by the truth",
    "shuffled_actions": "shuffled actions, greedy",
    "shuffled_cool": "shuffled actions, cool",
    "shuffled_sampled": "shuffled actions, sampled",
    "repeat_last": "repeating the last frame",
    "tokenizer": "the tokenizer alone",
}
# Each figure's title and format.
_WORLD_COLUMNS = {
    "mae": ("MAE", ".5f"),
    "roi_mae": ("region MAE", ".4f"),
    "delta_loss": ("delta", ".5f"),
    "psnr": ("PSNR", ".1f"),
    "ssim": ("SSIM", ".3f"),
    "perceptual": ("perceptual", ".4f"),
    "repeated_frames": ("repeats", ".0%"),
    "motion_share": ("motion", ".0%"),
}


def world_table(results: Mapping[str, Any]) -> list[list[str]]:
    """A row of titles, and one for each way of predicting."""
    if "after" in results:
        labels = _WORLD_ROWS | {"cool": "after tuning, cool", "model": "after tuning, greedy"}
    else:
        labels = {"model": _WORLD_ROWS["model"], **_WORLD_ROWS}  # the model's own row comes first
    rows = [["", *(title for title, _ in _WORLD_COLUMNS.values())]]
    for key, label in labels.items():
        if results.get(key):
            rows.append([label, *(format(results[key][name], form) for name, (_, form) in _WORLD_COLUMNS.items())])
    return rows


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
    return lines
