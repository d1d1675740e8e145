"""Check what a user asked for against the env, before anything is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gambol.config.options import CUSTOM, OPTIONS, Config
from gambol.config.resolve import Setting, Settings, Task, given_values, parse_value, resolve
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.supply import EnvSupply
from gambol.errors import InputError, log
from gambol.explore import Noise, make_noise
from gambol.explore.kernels import KERNELS
from gambol.explore.noise_table import NOISES
from gambol.explore.specs import parse_spec
from gambol.jobs.seeds import derive_seed
from gambol.learn.backend import check_backend
from gambol.learn.collector import check_rollout_size
from gambol.nets.tensors import checked_device
from gambol.policy.agent import Agent, load
from gambol.policy.files import check_spaces
from gambol.policy.network import Policy
from gambol.spaces.actions import ActionLayout

# What gives a policy's weights their meaning, and so cannot change in fine-tuning.
STRUCTURE = ("hidden", "activation", "normalize_obs", "std", "std_map", "min_std", "prior", "window", "cond_noise")


@dataclass(frozen=True)
class Custom:
    """Python objects that stand in for options. A config stores only that there was one."""

    noise: Any = None
    kernel: Any = None
    wrappers: Sequence[Wrapper] | None = None


@dataclass(frozen=True)
class Plan:
    config: Config
    supply: EnvSupply
    custom: Custom

    def make_policy(self) -> Policy:
        """With zero weights."""
        config, supply = self.config, self.supply
        spaces = supply.observation_space, supply.action_space
        return Policy(*spaces, config.net, config.explore, kernel=self.custom.kernel)

    def make_first_policy(self) -> Policy:
        policy, run = self.make_policy(), self.config.run
        if run.init is None:
            policy.initialize(torch.Generator().manual_seed(derive_seed(run.seed, "weights")))
            return policy
        source = load(run.init)._policy
        check_spaces(source, self.supply.observation_space, self.supply.action_space, self.supply.name)
        if self.custom.kernel is not None and not all(
            torch.equal(getattr(policy, name), getattr(source, name)) for name in ("prior_weights", "prior_variance")
        ):
            raise InputError("the prior differs from that of the policy to start from, whose weights depend on it")
        policy.load_state_dict(source.state_dict())
        if run.reset_std and policy.std is not None:
            policy.std.reset_parameters()
        return policy

    def make_noise(self, envs: int, policy: Policy, purpose: str) -> Noise:
        spec = self.config.explore.noise if self.custom.noise is None else self.custom.noise
        return make_noise(spec, (envs, policy.actions.outputs), derive_seed(self.config.run.seed, purpose))

    def check(self) -> None:
        """Refuse whatever building the run would refuse."""
        config, policy = self.config, self.make_first_policy()
        self.supply.check(config.env)
        check_rollout_size(policy, config.env.envs, config.learn.n_steps)
        check_backend(config.run.backend, policy.to(checked_device(config.run.device)))
        self.make_noise(config.env.envs, policy, "noise")


def make_plan(env: Any, settings: Settings, custom: Custom) -> Plan:
    given = given_values(settings)
    for name, table, own in (("noise", NOISES, custom.noise), ("prior", KERNELS, custom.kernel)):
        if given.get(name) is not None and own is None:  # checked here, where the file and key are still known
            parse_value(partial(parse_spec, table=table, kind=name), *settings[name])
    wrappers = given.get("wrappers", ()) if custom.wrappers is None else custom.wrappers
    source = EnvSource.find(env, given.get("env_kwargs", {}), wrappers)
    supply = EnvSupply(source, given.get("envs", OPTIONS["envs"].default), given.get("vector") == "native")
    try:
        return Plan(_resolve_for(supply, settings), supply, custom)
    except BaseException:
        supply.close()
        raise


def _resolve_for(supply: EnvSupply, settings: Settings) -> Config:
    given, layout = given_values(settings), ActionLayout(supply.action_space)
    inherited: dict[str, Any] = {}
    if given.get("init") is not None:
        inherited |= _inherit(load(given["init"]), settings, supply)
        settings = settings | {"init": Setting(str(Path(given["init"]).absolute()), settings["init"].origin)}
    if supply.fixed_count is not None:
        inherited["envs"] = supply.fixed_count
    if supply.source.is_instance:
        if given.get("eval_every"):
            raise InputError("eval_every needs a second env: give an id or a function that makes the env")
        inherited["eval_every"] = 0
    return resolve(settings, Task(supply.task_name, layout.dims > 0), inherited)


def _inherit(agent: Agent, settings: Settings, supply: EnvSupply) -> dict[str, Any]:
    check_spaces(agent._policy, supply.observation_space, supply.action_space, supply.name)
    options, given = agent.options, given_values(settings)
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
    kept = [*STRUCTURE, "ratio", "f_sigma", "msqrt_induces_full", "init_std"]
    if options["noise"] != CUSTOM:
        kept.append("noise")
    elif "noise" not in given:
        log.warning("The policy to start from had a custom noise, which is not stored. Taking the default noise.")
    return {name: options[name] for name in kept}
