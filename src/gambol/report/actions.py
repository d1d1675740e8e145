"""Stretches of actions over time, as the report draws them."""

from typing import Any

import numpy as np

from gambol.actors.evaluation import EvaluationResult
from gambol.policy.network import Policy

MAX_DIMENSIONS = 4


def action_traces(
    policy: Policy, first: np.ndarray, last: np.ndarray, evaluation: EvaluationResult | None
) -> dict[str, Any]:
    """The first few dimensions of the actions, in the env's units, or as the index of a choice."""
    layout = policy.actions
    stretches = {"First steps of training": first, "Last steps of training": last}
    if evaluation is not None:
        stretches["Trained policy, without noise"] = np.array(evaluation.trace)

    def sent(rows: np.ndarray) -> list[list[float]]:
        """Each dimension over time, as the env got it, to five digits."""
        columns = np.concatenate([layout.values(rows), rows[:, layout.dims :]], axis=1)
        return [[float(f"{value:.5g}") for value in column] for column in columns.T[:MAX_DIMENSIONS]]

    # Computed for comparison and never sent to the env, which may be hardware that it would shake.
    white = np.random.default_rng(0).normal(0, policy.explore.init_std, (len(first), layout.dims))
    is_white = policy.explore.noise == "WHITE" and not policy.prior_dims
    return {
        "names": layout.names[:MAX_DIMENSIONS],
        "dimensions": layout.width,
        "continuous": min(layout.dims, MAX_DIMENSIONS),
        "stretches": {title: sent(rows) for title, rows in stretches.items()},
        "white": [] if is_white else sent(white),
    }
