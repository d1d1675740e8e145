"""`--init`: what a new run takes from the policy that it starts from, its parent."""

import os
from dataclasses import fields
from typing import Any

import torch

from gambol.config.algorithms import ALGORITHMS
from gambol.config.options import OPTIONS, Config
from gambol.config.resolve import Settings, given_values, parse_value
from gambol.config.signals import added
from gambol.config.values import CUSTOM, data_path
from gambol.envs.supply import EnvSupply
from gambol.envs.view import View
from gambol.errors import InputError, log
from gambol.policy.agent import Agent
from gambol.policy.chunks.agent import ImitationAgent
from gambol.policy.files import check_spaces
from gambol.policy.network import Policy
from gambol.training.distillation import distil

# What gives a policy's weights their meaning, and so cannot change in fine-tuning.
STRUCTURE = (
    *("hidden", "activation", "normalize_obs", "cnn", "image_features", "memory", "memory_size"),
    *(entry.name for entry in fields(View)),
    *("std", "std_map", "min_std", "prior", "window", "cond_noise"),
    *("max_action_change", "action_history", "action_repeat"),
)
_KEPT_UNLESS_GIVEN = ("ratio", "f_sigma", "msqrt_induces_full", "init_std")
_IMITATION_STD = 0.2  # The usual first σ would drown what was imitated.
_RECORD_INSTEAD = "To carry its skill over, record it, and learn from that with --demos or gail."
_NEW_HEAD = -1  # the row of zeros that `_value_heads` appends


def inherited_options(parent: Agent, settings: Settings, supply: EnvSupply) -> dict[str, Any]:
    """The options that the parent decides. Settings that would change the meaning of its weights are refused."""
    if isinstance(parent, ImitationAgent):
        return _options_after_imitation(parent, settings)
    check_spaces(parent.policy, supply.observation_space, supply.action_space, supply.name)
    options = parent.options
    given = given_values(settings)
    algo = given.get("algo", parent.config.run.algo)
    if ALGORITHMS[algo].policy != parent.config.spec.policy:
        raise InputError(
            f"{settings['algo'].origin} is {algo}, but the policy to start from is of {parent.config.run.algo}, whose "
            f"networks differ. {_RECORD_INSTEAD}"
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
    if isinstance(parent, ImitationAgent):
        _distil_parent(policy, parent, config, supply)
        return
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


def _options_after_imitation(parent: ImitationAgent, settings: Settings) -> dict[str, Any]:
    """The new actor is fitted to the parent, so only what the parent is shown of the env is fixed."""
    if parent.policy.actions.branches:
        raise InputError(f"an imitation of discrete actions cannot be fine-tuned. {_RECORD_INSTEAD}")
    options = parent.options
    view = {entry.name: options[entry.name] for entry in fields(View)}
    for name, setting in settings.items():
        if name in view and setting.value != view[name]:
            raise InputError(f"{setting.origin} is {setting.value}, but the imitation to start from has {view[name]}")
        if name == "reset_std" and setting.value:
            raise InputError(
                f"{setting.origin} has no effect, since an imitation has no standard deviation. --init-std sets the "
                "new policy's."
            )
    inherited = view | {"algo": "sac", "init_std": _IMITATION_STD}
    if options["max_action_change"] is not None:
        inherited["max_action_change"] = options["max_action_change"]
    return inherited


def _distil_parent(policy: Policy, parent: ImitationAgent, config: Config, supply: EnvSupply) -> None:
    """Fit the policy to the parent on the run's demonstrations, or else on those that the parent learnt from."""
    for flag, value in (("--memory", config.net.memory), ("--prior", config.explore.prior)):
        if value is not None:
            raise InputError(
                f"an imitation cannot be fine-tuned as a policy with {flag}. Leave that out. {_RECORD_INSTEAD}"
            )
    teacher = parent.for_spaces(supply.observation_space, supply.action_space, supply.name).policy
    demos = config.flat().get("demos")
    if demos is None and not os.path.exists(parent.data):
        raise InputError(
            f"--init needs the imitation's data, which is no longer at {parent.data}. Give it with --demos."
        )
    distil(policy, teacher, parse_value(data_path, demos or parent.data, "demos"), config)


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
