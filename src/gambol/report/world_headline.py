"""The lines that a world model's run prints before its first update."""

from gambol.report.display import counted
from gambol.runs.folder import RunFolder
from gambol.world.base import WorldNetwork
from gambol.world.provenance import Provenance
from gambol.world.splits import Split
from gambol.world.training import StagedTraining


def world_headline(
    training: StagedTraining, network: WorldNetwork, provenance: Provenance, split: Split, folder: RunFolder | None
) -> dict[str, str]:
    """Each line's text, by its label."""
    job = training.options
    task = [provenance.data, f"{job.steps:,} steps" if training.counts_steps else f"{job.minutes:g} minutes"]
    if training.progress.steps > 0:
        task.append(f"resumed from step {training.progress.steps:,}")
    task.append(f"seed {job.seed}")

    layout = network.layout
    inputs = [f"{', '.join(layout.cameras)} at {layout.size[0]}×{layout.size[1]}"] if layout.cameras else []
    inputs.append(f"actions of {counted(layout.actions.width, 'value')}" if layout.actions.width else "no actions")
    if layout.state_dim:
        inputs.append(f"a state of {layout.state_dim}")

    weights = sum(parameter.numel() for parameter in network.parameters())
    train, validation, test = (len(clips) for clips in split)
    horizon = network.options.horizon
    size = f"{network.options.kind}, {provenance.preset}"
    lines = {
        training.header.kind: ", ".join(task),
        "model": f"{size}: {weights:,} weights, {network.describe_latent()}, horizon {horizon}",
        "sees": "; ".join(inputs),
        "clips": f"{train:,} to learn from, {validation:,} to validate on, {test:,} held out",
    }
    if training.process_group.size > 1:
        lines["ranks"] = f"{training.process_group.size}, each with a batch of its own"
    if folder is not None:
        lines["run"] = str(folder.path)
    return lines
