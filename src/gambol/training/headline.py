"""The lines that a training run prints before its progress."""

from gambol.runs.folder import RunFolder
from gambol.training.one_env import has_one_env
from gambol.training.trainer import Trainer


def headline(trainer: Trainer, folder: RunFolder | None) -> dict[str, str]:
    """What the run has chosen, by topic. A topic with nothing to say is left out."""
    run = trainer.config.run
    backend = trainer.algorithm.backend
    resumed = f", resumed from {trainer.step:,}" if trainer.step else ""
    lines = {
        "train": f"{run.algo.upper()} on {trainer.setup.supply.name}, {run.steps:,} steps{resumed}, seed {run.seed}",
        "preset": "none, so the general defaults" if run.preset == "none" else run.preset,
        "explore": _exploration(trainer),
        "sees": _what_it_sees(trainer),
        "signals": _signals(trainer),
        **trainer.algorithm.describe(),
        "envs": _envs(trainer),
        "backend": f"{backend.name} ({backend.reason})",
        "tracker": trainer.config.watch.tracker or "",
        "run": "" if folder is None else str(folder.path),
    }
    return {topic: text for topic, text in lines.items() if text}


def _signals(trainer: Trainer) -> str:
    options = trainer.config.rewards
    parts = [", ".join(f"{signal.name} (strength {signal.strength:g})" for signal in trainer.signals)]
    if options.first_visits:
        parts.append("paid at first visits only")
    if options.fade_signals:
        parts.append("fading as episodes succeed")
    return "; ".join(parts) if trainer.signals else ""


def _envs(trainer: Trainer) -> str:
    takes_turns = has_one_env(trainer.config) and trainer.evaluator.interval and not trainer.config.workers.workers
    note = "; evaluations take turns on it" if takes_turns else ""
    return trainer.placement.description + note


def _exploration(trainer: Trainer) -> str:
    explore = trainer.config.explore
    line = f"noise {explore.noise}"
    if trainer.policy.actions.dims:
        prior = "no prior" if explore.prior is None else f"prior {explore.prior} (cond-noise {explore.cond_noise:g})"
        line += f", {prior}, std {explore.std}"
    return f"{line}; deterministic play breaks loops" if trainer.policy.breaks_loops else line


def _what_it_sees(trainer: Trainer) -> str:
    """Empty for a policy that reads only vectors."""
    net = trainer.config.net
    parts = []
    for field in trainer.policy.cameras:
        assert field.image is not None
        kind = "an image" if field.counts is None else "a grid of codes"
        parts.append(f"{field.name} as {kind}, {field.image.height}×{field.image.width}×{field.image.channels}")
    if net.memory:
        parts.append(f"its past, through {net.memory_size} {net.memory} units")
    return "; ".join(parts)
