"""A policy as a component of a checkpoint. The component alone rebuilds it."""

from pathlib import Path

from gymnasium import Space

from gambol.config.options import Config
from gambol.config.resolve import config_from_json
from gambol.errors import InputError
from gambol.explore.kernels import Kernel
from gambol.nets.tensors import to_arrays, to_tensors
from gambol.policy.base import BasePolicy
from gambol.policy.network import Policy
from gambol.runs.checkpoint import Checkpoint
from gambol.spaces.actions import ActionLayout
from gambol.spaces.description import describe, rebuild
from gambol.spaces.observations import ObservationLayout
from gambol.storage import Tree, digest, expecting_contents


def make_policy(
    config: Config, observation_space: Space, action_space: Space, *, kernel: Kernel | None = None
) -> Policy:
    """Make a policy of the kind that the config's algorithm trains, with zero weights."""
    kind: type[Policy] = config.spec.load_policy()
    return kind(
        observation_space,
        action_space,
        config.net,
        config.explore,
        kernel=kernel,
        signals=config.value_heads,
        control=config.control,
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


def rebuild_policy(checkpoint: Checkpoint, path: Path) -> Policy:
    """Make the policy that a checkpoint holds. `path` names its file in errors."""
    with expecting_contents(path):
        config = config_from_json(checkpoint.header.options, str(path))
        state = checkpoint.components["policy"]
        observation_space = rebuild(state["observation_space"])
        action_space = rebuild(state["action_space"])
        policy = make_policy(config, observation_space, action_space)
        load_weights(policy, state)
    return policy


def weights_sha256(policy: BasePolicy) -> str:
    """Digest all that decides an action or a value: the weights, the observations' moments and the prior."""
    return digest(to_arrays(policy.state_dict()))


def check_spaces(policy: BasePolicy, observation_space: Space, action_space: Space, env_name: str) -> None:
    """Refuse an env whose observations the policy cannot read, or whose actions it cannot give."""
    if policy.observations.signature() != ObservationLayout(observation_space).signature():
        raise InputError(f"the policy observes {policy.observations.space}, but {env_name} gives {observation_space}")
    if policy.actions.signature() != ActionLayout(action_space).signature():
        raise InputError(f"the policy acts in {policy.actions.space}, but {env_name} takes {action_space}")
