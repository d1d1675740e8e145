"""`--init`: what a new run takes from the policy that it starts from, its parent."""

from dataclasses import fields
from typing import Any

import torch

from gambol.config.algorithms import ALGORITHMS
from gambol.config.options import OPTIONS, Config
from gambol.config.resolve import Settings, given_values
from gambol.config.signals import added
from gambol.config.values import CUSTOM
from gambol.envs.supply import EnvSupply
from gambol.envs.view import View
from gambol.errors import InputError, log
from gambol.policy.agent import Agent
from gambol.policy.files import check_spaces
from gambol.policy.network import Policy

# What gives a policy's weights their meaning, and so cannot change in fine-tuning.
STRUCTURE = (
    *("hidden", "activation", "normalize_obs", "cnn", "image_features", "memory", "memory_size"),
    *(entry.name for entry in fields(View)),
    *("std", "std_map", "min_std", "prior", "window", "cond_noise"),
)
_KEPT_UNLESS_GIVEN = ("ratio", "f_sigma", "msqrt_induces_full", "init_std")
_NEW_HEAD = -1  # the row of zeros that `_value_heads` appends


def inherited_options(parent: Agent, settings: Settings, supply: EnvSupply) -> dict[str, Any]:
    """The options that the parent decides. Settings that would change the meaning of its weights are refused."""
    check_spaces(parent.policy, supply.observation_space, supply.action_space, supply.name)
    options = parent.options
    given = given_values(settings)
    algo = given.get("algo", parent.config.run.algo)
    if ALGORITHMS[algo].policy != parent.config.spec.policy:
        raise InputError(
            f"{settings['algo'].origin} is {algo}, but the policy to start from is of {parent.config.run.algo}, whose "
            "networks differ. To carry its skill over, record it, and learn from that with --demos or gail."
        )
    for name in STRUCTURE:
        if given.get(name, options[name]) != options[name]:
            raise InputError(
                f"{settings[name].origin} is {given[name]}, but the policy to start from has {options[name]}, "
                "and its weights depend on that"
            )
    if "ortho_init" in given:
        raise InputError(f"{settings['ortho_init'].origin} has no effect with --init")
    if "init_std" in given and not given.get("reset_std"):
        raise InputError(f"{settings['init_std'].origin} has no effect with --init, unless you add --reset-std")
    kept = [*STRUCTURE, *_KEPT_UNLESS_GIVEN]
    if parent.config.spec.policy != ALGORITHMS[OPTIONS["algo"].default].policy:
        kept.append("algo")
    if options["noise"] != CUSTOM:
        kept.append("noise")
    elif "noise" not in given:
        log.warning("The policy to start from had a custom noise, which is not stored. Taking the default noise.")
    return {name: options[name] for name in kept}


def load_parent_weights(
    policy: Policy, parent: Agent, config: Config, supply: EnvSupply, *, has_own_kernel: bool
) -> None:
    """Give a new policy the parent's weights. A prior that a user gave as a function must equal the parent's."""
    source = parent.policy
    check_spaces(source, supply.observation_space, supply.action_space, supply.name)
    if has_own_kernel:
        same_weights = torch.equal(policy.prior_weights, source.prior_weights)
        if not (same_weights and torch.equal(policy.prior_variance, source.prior_variance)):
            raise InputError("the prior differs from that of the policy to start from, whose weights depend on it")
    value_heads = _value_heads(parent, config) if source.has_critic else {}
    policy.load_state_dict(source.state_dict() | value_heads)
    if config.run.reset_std and policy.std is not None:
        policy.std.reset_parameters()


def _value_heads(parent: Agent, config: Config) -> dict[str, torch.Tensor]:
    """The critic's last layer for other signals: a head is kept if its signal is, and a new one starts at zero."""
    old_names = [spec.name for spec in added(parent.options["signals"])]
    rows = [0]  # the head of the env's reward
    for spec in added(config.rewards.signals):
        rows.append(1 + old_names.index(spec.name) if spec.name in old_names else _NEW_HEAD)
    layers = parent.policy.critic.dense
    return {
        f"critic.layers.{len(layers) - 1}.{name}": torch.cat([tensor, torch.zeros_like(tensor[:1])])[rows]
        for name, tensor in layers[-1].state_dict().items()
    }
