"""Check what a user asked for against the env, before anything is written."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import torch

from gambol.config.options import OPTIONS, Config
from gambol.config.resolve import Setting, Settings, Task, given_values, parse_value, resolve
from gambol.config.signals import added
from gambol.config.values import CUSTOM, lasting_place
from gambol.distributed.cluster import import_ray
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.supply import EnvSupply
from gambol.envs.view import View
from gambol.errors import InputError, log
from gambol.explore import Noise, make_noise
from gambol.explore.kernels import KERNELS
from gambol.explore.noise_table import NOISES, is_factory
from gambol.explore.specs import parse_spec
from gambol.jobs.seeds import derive_seed
from gambol.jobs.signals import make_signals
from gambol.learn.backend import check_backend
from gambol.learn.collector import check_rollout_size
from gambol.nets.tensors import checked_device
from gambol.policy.agent import Agent, load
from gambol.policy.files import check_spaces
from gambol.policy.network import Policy
from gambol.runs.checkpoint import AGENT, Header
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import ObservationLayout

# What gives a policy's weights their meaning, and so cannot change in fine-tuning.
VIEW = tuple(entry.name for entry in fields(View))
STRUCTURE = (
    *("hidden", "activation", "normalize_obs", "cnn", "image_features", "memory", "memory_size", *VIEW),
    *("std", "std_map", "min_std", "prior", "window", "cond_noise"),
)


@dataclass(frozen=True)
class Custom:
    """Python objects that stand in for options. A config stores only that there was one."""

    noise: Any = None
    kernel: Any = None
    wrappers: Sequence[Wrapper] | None = None
    signals: Sequence[Any] = ()
    objects: Any = None


@dataclass(frozen=True)
class Plan:
    config: Config
    supply: EnvSupply
    custom: Custom

    @property
    def header(self) -> Header:
        return Header(AGENT, self.supply.name, self.config.to_json())

    def make_policy(self) -> Policy:
        """With zero weights."""
        config, supply = self.config, self.supply
        spaces = supply.observation_space, supply.action_space
        return Policy(*spaces, config.net, config.explore, kernel=self.custom.kernel, signals=config.value_heads)

    def make_first_policy(self) -> Policy:
        policy, run = self.make_policy(), self.config.run
        if run.init is None:
            policy.initialize(torch.Generator().manual_seed(derive_seed(run.seed, "weights")))
            return policy
        agent = load(run.init)
        source = agent._policy
        check_spaces(source, self.supply.observation_space, self.supply.action_space, self.supply.name)
        if self.custom.kernel is not None and not all(
            torch.equal(getattr(policy, name), getattr(source, name)) for name in ("prior_weights", "prior_variance")
        ):
            raise InputError("the prior differs from that of the policy to start from, whose weights depend on it")
        policy.load_state_dict(source.state_dict() | _value_heads(agent, self.config))
        if run.reset_std and policy.std is not None:
            policy.std.reset_parameters()
        return policy

    def make_noise(self, envs: int, policy: Policy, purpose: str) -> Noise:
        spec = self.config.explore.noise if self.custom.noise is None else self.custom.noise
        return make_noise(spec, (envs, policy.actions.outputs), derive_seed(self.config.run.seed, purpose))

    def make_objects(self, policy: Policy, signals: Sequence[Any], stored: Any) -> Any:
        """A `TrainingObjects`, or None."""
        if self.config.objects.objects is None:
            return None
        from gambol.jobs.training_objects import TrainingObjects

        return TrainingObjects(self.config, policy, signals, self.custom.objects, stored)

    def check_size_and_workers(self, policy: Policy) -> None:
        config = self.config
        self.supply.check(config.env)
        check_rollout_size(policy, config.all_envs, config.learn.n_steps)
        if config.workers.workers:
            if self.supply.source.is_instance:
                raise InputError("each worker makes its own envs: give an id, or a function that makes the env")
            if self.custom.noise is not None and not is_factory(self.custom.noise):
                raise InputError("each worker makes its own noise: give its name or a factory, not an object")
            import_ray()

    def check(self) -> None:
        """Refuse whatever building the run would refuse."""
        config, policy = self.config, self.make_first_policy()
        self.check_size_and_workers(policy)
        check_backend(config.run.backend, policy.to(checked_device(config.run.device)))
        self.make_noise(config.env.envs, policy, "noise")
        make_signals(config, self.supply, self.custom.signals)
        self.make_objects(policy, (), None)


def make_plan(env: Any, settings: Settings, custom: Custom) -> Plan:
    given = given_values(settings)
    for name, table, own in (("noise", NOISES, custom.noise), ("prior", KERNELS, custom.kernel)):
        if given.get(name) is not None and own is None:  # checked here, where the file and key are still known
            parse_value(partial(parse_spec, table=table, kind=name), *settings[name])
    wrappers = given.get("wrappers", ()) if custom.wrappers is None else custom.wrappers
    parent = None if given.get("init") is None else load(given["init"])
    view = View.of(given if parent is None else parent.options)
    source = EnvSource.find(env, given.get("env_kwargs", {}), wrappers, view)
    supply = EnvSupply(source, given.get("envs", OPTIONS["envs"].default), given.get("vector") == "native")
    try:
        return Plan(_resolve_for(supply, settings, parent), supply, custom)
    except BaseException:
        supply.close()
        raise


def describe_task(supply: EnvSupply) -> Task:
    continuous = ActionLayout(supply.action_space).dims > 0
    return Task(
        supply.task_name, continuous, any(field.image for field in ObservationLayout(supply.observation_space).fields)
    )


def _resolve_for(supply: EnvSupply, settings: Settings, parent: Agent | None) -> Config:
    given, task = given_values(settings), describe_task(supply)
    inherited: dict[str, Any] = {}
    if parent is not None:
        inherited |= _inherit(parent, settings, supply)
        settings = settings | {"init": Setting(lasting_place(given["init"]), settings["init"].origin)}
    if supply.fixed_count is not None:
        inherited["envs"] = supply.fixed_count
    if supply.source.is_instance:
        if given.get("eval_every"):
            raise InputError("eval_every needs a second env: give an id or a function that makes the env")
        inherited["eval_every"] = 0
    return resolve(settings, task, inherited)


def _value_heads(parent: Agent, config: Config) -> dict[str, torch.Tensor]:
    """The critic's last layer for other signals: a head is kept if its signal is, and a new one starts at zero."""
    old = [spec.name for spec in added(parent.options["signals"])]
    rows = [0, *(old.index(spec.name) + 1 if spec.name in old else -1 for spec in added(config.rewards.signals))]
    layers = parent._policy.critic.dense
    return {
        f"critic.layers.{len(layers) - 1}.{name}": torch.cat([tensor, torch.zeros_like(tensor[:1])])[rows]
        for name, tensor in layers[-1].state_dict().items()
    }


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
