"""Loading stored parameters into a model whose std head may differ from the one that they were trained with."""

from typing import Any

from gambol.errors import GambolError, log
from gambol.explore import StdHead


def fit_std_head(parameters: dict[str, Any], actor: Any, *, prefix: str, optimizer_name: str) -> dict[str, Any]:
    """Return the parameters with a new std head if they have none and `actor` has. Refuse a head of another kind.

    `actor` is the module that holds the head, and `prefix` is what its keys start with among the policy's.
    """
    weights = parameters["policy"]
    prefix += "std_head."
    head: StdHead | None = getattr(actor, "std_head", None)
    stored = {name.removeprefix(prefix): value.shape for name, value in weights.items() if name.startswith(prefix)}
    wanted = {} if head is None else {name: value.shape for name, value in head.state_dict().items()}
    if stored == wanted:
        return parameters
    if stored or head is None:
        # An InputError is a ValueError, which `SAC.load` would catch and bury under a KeyError.
        raise GambolError("the model was trained with another std head, and its weights depend on that; leave std out")

    # PPO's own σ does not depend on the state, so the head can start where training left off.
    init_std = weights["log_std"].mean().exp().item() if "log_std" in weights else 1.0
    features = 0 if head.weight is None else head.weight.shape[1]
    fresh = StdHead(head.kind, features, head.dims, init_std=init_std)
    log.warning(f"The model was trained without a std head. The new {head.kind} head starts at σ = {init_std:.3g}.")
    fitted = parameters | {"policy": weights | fresh.state_dict(prefix=prefix)}
    if optimizer_name in parameters:
        optimizer = parameters[optimizer_name]
        head_group = actor.optimizer.state_dict()["param_groups"][-1]
        fitted[optimizer_name] = optimizer | {"param_groups": [*optimizer["param_groups"], head_group]}
    return fitted
