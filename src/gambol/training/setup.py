"""Check what a user asked for against the env, before anything is written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch

from gambol.config.algorithm_spec import ROBOT_PRESET
from gambol.config.options import OPTIONS, Config
from gambol.config.resolve import Setting, Settings, Task, given_values, parse_value, resolve
from gambol.config.values import lasting_place
from gambol.distributed.cluster import import_ray
from gambol.envs.source import EnvSource, Wrapper
from gambol.envs.supply import EnvSupply
from gambol.envs.view import View
from gambol.errors import InputError, log
from gambol.explore import Noise, make_noise
from gambol.explore.kernels import PRIOR_KERNELS
from gambol.explore.noise_table import NOISES, is_factory
from gambol.explore.specs import parse_spec
from gambol.learn.backend import choose_backend
from gambol.learn.collector import check_rollout_size
from gambol.nets.tensors import checked_device
from gambol.policy.agent import Agent, load
from gambol.policy.files import make_policy
from gambol.policy.network import Policy
from gambol.runs.checkpoint import AGENT, Header
from gambol.runs.seeds import derive_seed
from gambol.runs.tracking import Tracker
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import ObservationLayout
from gambol.training.fine_tuning import inherited_options, load_parent_weights
from gambol.training.objects import open_training_objects
from gambol.training.one_env import check_real_time, options_of_robot, without_unasked_replay
from gambol.training.signals import make_signals

_MANY_ENVS = 128
_FEW_UPDATES = 10
_SHORT_ROLLOUT = 32
_MINIBATCHES = 8


@dataclass(frozen=True)
class Custom:
    """Python objects that stand in for options. A config stores only that there was one."""

    noise: Any = None
    kernel: Any = None
    wrappers: Sequence[Wrapper] | None = None
    signals: Sequence[Any] = ()
    objects: Any = None
    encoder: Any = None  # a class or a function, or its name as the user has just given it

    def with_named_encoder(self, settings: Settings) -> Self:
        """Take over an encoder that the user has named. One that only a stored config names is never imported."""
        return replace(self, encoder=self.encoder or given_values(settings).get("encoder"))


@dataclass(frozen=True)
class TrainingSetup:
    """All that defines a run: its resolved options, its env, and any Python objects among the options."""

    config: Config
    supply: EnvSupply
    custom: Custom

    @property
    def header(self) -> Header:
        return Header(AGENT, self.supply.name, self.config.to_json())

    @property
    def noise_spec(self) -> Any:
        """The exploration noise: its name, or a user's object or factory."""
        return self.config.explore.noise if self.custom.noise is None else self.custom.noise

    def make_policy(self) -> Policy:
        """A policy with zero weights."""
        supply = self.supply
        return make_policy(
            self.config,
            supply.observation_space,
            supply.action_space,
            kernel=self.custom.kernel,
            encoder=self.custom.encoder,
        )

    def make_first_policy(self) -> Policy:
        """A policy with random weights, or with those of the one that `--init` names."""
        policy = self.make_policy()
        run = self.config.run
        if run.init is None:
            policy.initialize(torch.Generator().manual_seed(derive_seed(run.seed, "weights")))
        else:
            has_own_kernel = self.custom.kernel is not None
            parent = load(run.init, encoder=self.custom.encoder)
            load_parent_weights(policy, parent, self.config, self.supply, has_own_kernel=has_own_kernel)
        return policy

    def make_noise(self, policy: Policy, *, envs: int, purpose: str) -> Noise:
        """The run's kind of noise, with a seed of its own for each purpose."""
        seed = derive_seed(self.config.run.seed, purpose)
        return make_noise(self.noise_spec, shape=(envs, policy.actions.outputs), seed=seed)

    def make_tracker(self) -> Tracker | None:
        watch = self.config.watch
        return None if watch.tracker is None else Tracker(watch.tracker, watch.tracker_project)

    def check_size_and_workers(self, policy: Policy) -> None:
        """Refuse a rollout that is too large, what the algorithm cannot take, and what cannot be sent to workers."""
        config = self.config
        check_real_time(config, self.supply)
        self.supply.check(config.env)
        check_rollout_size(policy, envs=config.all_envs, n_steps=config.learn.n_steps)
        config.spec.load().check(config, policy, self.supply)
        if config.workers.workers:
            if self.supply.source.is_instance:
                raise InputError("each worker makes its own envs: give an id, or a function that makes the env")
            if self.custom.noise is not None and not is_factory(self.custom.noise):
                raise InputError("each worker makes its own noise: give its name or a factory, not an object")
            import_ray()

    def warn_of_few_updates(self) -> None:
        """The defaults suit a few envs. With hundreds, a rollout of the default length is much of a whole run."""
        config = self.config
        rollout = config.all_envs * config.learn.n_steps
        updates = math.ceil(config.run.steps / rollout)
        if config.all_envs >= _MANY_ENVS and updates < _FEW_UPDATES and config.learn.n_steps > _SHORT_ROLLOUT:
            log.warning(
                f"With {config.all_envs:,} envs a rollout has {rollout:,} steps, so the run makes only {updates} "
                f"update{'s' * (updates > 1)}. Try --n-steps {_SHORT_ROLLOUT} and more --steps, and for ppo "
                f"--batch-size {config.all_envs * _SHORT_ROLLOUT // _MINIBATCHES}."
            )

    def check(self) -> None:
        """Refuse whatever building the run would refuse, without opening its envs or compiling."""
        config = self.config
        policy = self.make_first_policy().to(checked_device(config.run.device))
        self.check_size_and_workers(policy)
        choose_backend(config.run.backend, obstacle=config.spec.load().why_not_compiled(config, policy))
        self.make_noise(policy, envs=config.env.envs, purpose="noise")
        make_signals(config, self.supply, self.custom.signals)
        open_training_objects(config, policy, given=self.custom.objects)
        self.make_tracker()


def make_setup(env: Any, settings: Settings, custom: Custom, *, earlier: EnvSupply | None = None) -> TrainingSetup:
    """Make the env once, and resolve the user's settings for it.

    The supply of an `earlier` setup is taken over if it is of the same env, and is otherwise closed first.
    """
    given = given_values(settings)
    custom = custom.with_named_encoder(settings)
    for name, table, own in (("noise", NOISES, custom.noise), ("prior", PRIOR_KERNELS, custom.kernel)):
        if given.get(name) is not None and own is None:  # checked here, where the file and key are still known
            parse_value(partial(parse_spec, table=table, kind=name), *settings[name])
    wrappers = given.get("wrappers", ()) if custom.wrappers is None else custom.wrappers
    parent = None if given.get("init") is None else load(given["init"], encoder=custom.encoder)
    view = View.of(given if parent is None else parent.options)
    source = EnvSource.find(env, given.get("env_kwargs", {}), wrappers, view)
    source = source.on_device(given.get("device", OPTIONS["device"].default))
    from_robot = {} if parent is None else options_of_robot(parent.config, given)
    is_robot = given.get("preset", "").lower() == ROBOT_PRESET or bool(from_robot)
    envs = given.get("envs", 1 if is_robot else OPTIONS["envs"].default)
    native = given.get("vector") == "native"
    if earlier is not None and earlier.was_made_as(source, envs=envs, native=native):
        supply = earlier
    else:
        if earlier is not None:
            earlier.close()
        supply = EnvSupply(source, envs=envs, native=native)
    try:
        config = _resolve_for(supply, settings, parent, inherited=from_robot)
        return TrainingSetup(without_unasked_replay(config, settings, supply), supply, custom)
    except BaseException:
        supply.close()
        raise


def describe_task(supply: EnvSupply) -> Task:
    """What the choice of defaults needs to know of the env."""
    return Task(
        name=supply.task_name,
        continuous=ActionLayout(supply.action_space).dims > 0,
        images=any(field.image for field in ObservationLayout(supply.observation_space).fields),
        goals=supply.goals is not None,
        discrete=bool(ActionLayout(supply.action_space).branches),
        steps_tensors=supply.tensor_device is not None,
    )


def _resolve_for(supply: EnvSupply, settings: Settings, parent: Agent | None, *, inherited: dict[str, Any]) -> Config:
    given = given_values(settings)
    task = describe_task(supply)
    inherited = dict(inherited)
    if parent is not None:
        inherited |= inherited_options(parent, settings, supply)
        settings = settings | {"init": Setting(lasting_place(given["init"]), settings["init"].origin)}
    if supply.model_view is not None:
        inherited["model_view"] = supply.model_view.to_json()
    if supply.fixed_count is not None:
        inherited["envs"] = supply.fixed_count
    if supply.source.is_instance:
        if given.get("eval_every") and supply.fixed_count != 1:
            raise InputError(
                "eval_every needs a second env to evaluate in: give an id or a function that makes the env"
            )
        inherited["eval_every"] = 0
    return resolve(settings, task, inherited)
