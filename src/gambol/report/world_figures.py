"""A world model's evaluation in words and as a table, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_CLEARLY_BETTER = 0.9  # as a share of the other's error
_USES_ACTIONS = 1.1


class Row(NamedTuple):
    label: str
    meaning: str


class Column(NamedTuple):
    title: str  # with an arrow that points the better way
    form: str
    meaning: str


_SEARCH = "The best of several sampled futures"
_SHUFFLED = "The model with another clip's actions. It should be worse than with the true ones."
_ROWS = {
    "before": Row("before tuning, sampled", "The untuned model, sampled at temperature 1."),
    "after": Row("after tuning, sampled", "The tuned model, sampled at temperature 1."),
    "before_cool": Row("before tuning, cool", "The untuned model, sampled at a lower temperature."),
    "cool": Row("model, cool", "A future that is sampled at a lower temperature, 0.5 by default."),
    "before_greedy": Row("before tuning, greedy", "The untuned model's single best guess."),
    "model": Row("model, greedy", "The model's single best guess, without sampling, which is what predict() returns."),
    "sampled": Row("model, sampled", "A future that is sampled at temperature 1."),
    "search_agreement": Row("search by agreement", f"{_SEARCH}, by its nearness to their median."),
    "search_likelihood": Row("search by likelihood", f"{_SEARCH}, by its likelihood."),
    "beam_agreement": Row("beam by agreement", "The same search by agreement, frame by frame."),
    "beam_likelihood": Row("beam by likelihood", "The same search by likelihood, frame by frame."),
    "upper_bound": Row("upper bound: picked by the truth", f"{_SEARCH}, by the truth. It is not a prediction."),
    "shuffled_actions": Row("shuffled actions, greedy", _SHUFFLED),
    "shuffled_cool": Row("shuffled actions, cool", "The same, sampled at the lower temperature."),
    "shuffled_sampled": Row("shuffled actions, sampled", "The same, sampled at temperature 1."),
    "repeat_last": Row("repeating the last frame", "The guess that nothing moves. A useful model must beat it."),
    "tokenizer": Row(
        "encoding and decoding alone", "The true frames, encoded and decoded again. No prediction can do much better."
    ),
}
_COLUMNS = {
    "mae": Column("MAE ↓", ".5f", "The mean absolute error of a pixel, whose values run from 0 to 1."),
    "roi_mae": Column("region MAE ↓", ".4f", "The same, only where the true frames move."),
    "delta_loss": Column("delta ↓", ".5f", "The error in the change from one frame to the next."),
    "psnr": Column("PSNR ↑", ".1f", "The peak signal-to-noise ratio, in dB."),
    "ssim": Column("SSIM ↑", ".3f", "The structural similarity, which is 1 for equal frames."),
    "perceptual": Column("perceptual ↓", ".4f", "The distance that --perceptual chose, by default 1 − SSIM."),
    "repeated_frames": Column("repeats", ".0%", "The share of frames in which nothing visibly changes."),
    "motion_share": Column("motion", ".0%", "The predicted change as a share of the true one. 100% is best."),
    "state_error": Column("state error ↓", ".4f", "The mean absolute error of the state, in its standard deviations."),
    "reward_error": Column("reward error ↓", ".4g", "The mean absolute error of a step's reward."),
}


def world_table(results: Mapping[str, Any]) -> list[list[str]]:
    """A row of titles, and one for each way of predicting."""
    columns = _columns(results)
    table = [["", *(column.title for column in columns.values())]]
    for key, row in _rows(results).items():
        values = {name: results[key].get(name) for name in columns}
        cells = ["" if value is None else format(value, columns[name].form) for name, value in values.items()]
        table.append([row.label, *cells])
    return table


def world_glossary(results: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """What each row and each column of that table means."""
    return {
        "Rows": dict(_rows(results).values()),
        "Columns": {column.title: column.meaning for column in _columns(results).values()},
    }


def world_verdict(results: Mapping[str, Any]) -> str:
    """Say whether the model beats the guess that nothing moves, and whether it follows the actions."""
    model = results["model"]
    has_frames = model["roi_mae"] is not None
    key = "roi_mae" if has_frames else "state_error"
    baseline = f"repeating the last {'frame' if has_frames else 'state'}"
    repeated = results["repeat_last"][key]
    if repeated == 0:
        return "Nothing moves in the held-out clips, so they cannot judge the model."
    share = model[key] / repeated
    measure = f"{'where things move, its' if has_frames else 'its'} error is {share:.0%} of that"
    if share > _CLEARLY_BETTER:
        comparison = "is worse than" if share > 1 else "is hardly better than"
        return f"The model {comparison} {baseline}: {measure}. Train longer, or on data with more motion (--stride)."
    verdict = f"The model beats {baseline}: {measure}."
    shuffled = results.get("shuffled_actions")
    if shuffled is None:
        return verdict
    if shuffled[key] < _USES_ACTIONS * model[key]:
        return f"{verdict} But it does about as well with the wrong actions, so it is not fit for planning."
    return f"{verdict} With the wrong actions it is {shuffled[key] / repeated:.0%}, so the model follows them."


def _rows(results: Mapping[str, Any]) -> dict[str, Row]:
    labels = {}
    if "after" in results:
        rows = _ROWS
        labels = {"cool": "after tuning, cool", "model": "after tuning, greedy"}
    else:
        rows = {"model": _ROWS["model"], **_ROWS}  # The model's own row comes first.
    if not results.get("sampled") and "after" not in results:
        labels = {"model": "model", "shuffled_actions": "shuffled actions"}
    if results["model"]["mae"] is None:
        labels["repeat_last"] = "repeating the last state"
    return {key: row._replace(label=labels.get(key, row.label)) for key, row in rows.items() if results.get(key)}


def _columns(results: Mapping[str, Any]) -> dict[str, Column]:
    return {name: column for name, column in _COLUMNS.items() if results["model"].get(name) is not None}
