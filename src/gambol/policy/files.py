"""A policy as a component of a checkpoint. The component alone rebuilds it."""

from pathlib import Path
from typing import Any

from gymnasium import Space

from gambol.config.options import Config
from gambol.config.resolve import config_from_json
from gambol.errors import InputError
from gambol.explore.kernels import Kernel
from gambol.nets.tensors import to_arrays, to_tensors
from gambol.policy.base import BasePolicy
from gambol.policy.network import Policy
from gambol.policy.user_encoder import check_encoder_is_named, find_encoder
from gambol.runs.checkpoint import Checkpoint
from gambol.spaces.actions import ActionLayout
from gambol.spaces.description import describe, rebuild
from gambol.spaces.observations import ObservationLayout
from gambol.storage import Tree, digest, expecting_contents


def make_policy(
    config: Config, observation_space: Space, action_space: Space, *, kernel: Kernel | None = None, encoder: Any = None
) -> Policy:
    """Make a policy of the kind that the config's algorithm trains, with zero weights.

    `encoder` is the one that the user gave, by name or as an object. That of the config is never imported here.
    """
    check_encoder_is_named(config.net.encoder, encoder)
    kind: type[Policy] = config.spec.load_policy()
    return kind(
        observation_space,
        action_space,
        config.net,
        config.explore,
        kernel=kernel,
        signals=config.value_heads,
        control=config.control,
        encoder=None if encoder is None else find_encoder(encoder),
    )


def policy_state(policy: BasePolicy) -> Tree:
    """Return both spaces and the weights, as a checkpoint stores them."""
    return {
        "observation_space": describe(policy.observations.space),
        "action_space": describe(policy.actions.space),
        "weights": to_arrays(policy.state_dict()),
        "has_seen_masks": policy.has_seen_masks,
    }


def load_weights(policy: BasePolicy, state: Tree) -> None:
    """Load the weights of what `policy_state` returned."""
    policy.load_state_dict(to_tensors(state["weights"], policy.device))
    policy.has_seen_masks = bool(state.get("has_seen_masks"))


def rebuild_policy(checkpoint: Checkpoint, path: Path, *, encoder: Any = None) -> Policy:
    """Make the policy that a checkpoint holds. `path` names its file in errors."""
    with expecting_contents(path):
        config = config_from_json(checkpoint.header.options, str(path))
        state = checkpoint.components["policy"]
        observation_space = rebuild(state["observation_space"])
        action_space = rebuild(state["action_space"])
        policy = make_policy(config, observation_space, action_space, encoder=encoder)
        if encoder is not None:
            _check_encoder_fits(policy, state["weights"], path)
        load_weights(policy, state)
    return policy


def _check_encoder_fits(policy: Policy, weights: Tree, path: Path) -> None:
    """Weights that do not fit mean that the user's code has changed, and not that the file is damaged."""
    stored = {name: tuple(array.shape) for name, array in weights.items()}
    made = {name: tuple(tensor.shape) for name, tensor in policy.state_dict().items()}
    for name in (*made, *stored):
        if stored.get(name) != made.get(name):
            raise InputError(
                f"this encoder is not the one that {path} was trained with: the shape of {name} is "
                f"{made.get(name, 'missing')} with it, and {stored.get(name, 'missing')} in the file"
            )


def weights_sha256(policy: BasePolicy) -> str:
    """Digest all that decides an action or a value: the weights, the observations' moments and the prior."""
    return digest(to_arrays(policy.state_dict()))


def check_spaces(policy: BasePolicy, observation_space: Space, action_space: Space, env_name: str) -> None:
    """Refuse an env whose observations the policy cannot read, or whose actions it cannot give."""
    if policy.observations.signature() != ObservationLayout(observation_space).signature():
        raise InputError(f"the policy observes {policy.observations.space}, but {env_name} gives {observation_space}")
    if policy.actions.signature() != ActionLayout(action_space).signature():
        raise InputError(f"the policy acts in {policy.actions.space}, but {env_name} takes {action_space}")
