"""A recipe for an env: an id, a factory in a file, a function or a ready env, with arguments and wrappers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import metadata
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.envs import dm_control, imports, pool
from gambol.envs.faults import making, mujoco_warnings_as_notices, old_api
from gambol.envs.simulator_on_host import SimulatorVectorEnv
from gambol.envs.tensor_env import TensorEnv
from gambol.envs.view import View, comes_from
from gambol.errors import InputError, install_hint, unknown_name

AnyEnv = gymnasium.Env | VectorEnv
Wrapper = str | Callable[[Any], Any]
PYTHON = "<python> "  # starts the stored name of an env that was given as an object
_DEFAULT_VIEW = View()
_MUJOCO_THAT_BREAKS_ROBOTICS = (3, 12)


@dataclass(frozen=True)
class EnvSource:
    """Everything that is needed to make copies of an env, in this process or in another.

    Attributes:
        target: An id, "module:id", "file.py:factory", "envpool/TASK", a function that makes an env, or a ready env.
        kwargs: The arguments of the env or of its factory.
        wrappers: The user's wrappers, innermost first.
        view: gambol's own preprocessing.
        spec: What Gymnasium's registry holds for an id. It is kept because another process may not have the id.
        device: The run's device, which a subclass of `TensorEnv` is passed.
    """

    target: Any
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Wrapper] = ()
    view: View = _DEFAULT_VIEW
    spec: EnvSpec | None = None
    device: str | None = None

    @classmethod
    def find(
        cls, target: Any, kwargs: Mapping[str, Any], wrappers: Sequence[Wrapper], view: View = _DEFAULT_VIEW
    ) -> Self:
        """Look the target up, and import whatever its name needs. No env is made."""
        if not isinstance(target, str):
            source = cls(target, kwargs, wrappers, view)
            if source.is_instance and kwargs:
                raise InputError(
                    "env_kwargs cannot apply to an env that is already made. Give its id, or a function that makes it."
                )
            return source
        source = cls(target.strip(), kwargs, wrappers, view)
        with making(source.name):
            return replace(source, spec=_find_spec(source.target))

    @property
    def is_instance(self) -> bool:
        """Whether the target is an env that is already made, so that there can be no second copy."""
        return not isinstance(self.target, str) and not callable(self.target)

    @property
    def name(self) -> str:
        """The env's name in messages and in a run's config."""
        if isinstance(self.target, str):
            return self.target
        spec = getattr(self.target, "spec", None)
        return PYTHON + (getattr(spec, "id", None) or getattr(self.target, "__name__", type(self.target).__name__))

    @property
    def takes_count(self) -> bool:
        """Whether `make` tells the env's maker how many envs to put into a vector env."""
        if self.is_instance or "num_envs" in self.kwargs:
            return False
        return self.spec.entry_point is None if self.spec is not None else imports.accepts(self._factory(), "num_envs")

    def on_device(self, device: str) -> Self:
        """Return a source that gives a subclass of `TensorEnv` this device, unless its arguments name one."""
        factory = None if self.is_instance or self.spec is not None else self._factory()
        is_simulator = isinstance(factory, type) and issubclass(factory, TensorEnv)
        return replace(self, device=device) if is_simulator else self

    def portable(self) -> Self:
        """Return a copy to send to another process, which calls `arrived` on it.

        The spec is left out where that process must itself import the code behind it: a file, a module, or dm_control.
        """
        if not isinstance(self.target, str):
            return self
        place, _ = imports.split_name(self.target)
        if place is not None or self.target.startswith(dm_control.ID_PREFIX):
            return replace(self, spec=None)
        return self

    def arrived(self) -> Self:
        """Complete a `portable` copy in the process that received it."""
        if self.spec is not None:
            return self
        return replace(self.find(self.target, self.kwargs, self.wrappers, self.view), device=self.device)

    def rendering(self) -> Self:
        """Return a source of the same env that draws frames, if the env can be told to."""
        if self.is_instance:
            return self
        if self.spec is None and not imports.accepts(self._factory(), "render_mode", via_kwargs=True):
            return self
        return replace(self, kwargs={**self.kwargs, "render_mode": "rgb_array"})

    def make(self, envs: int = 1) -> AnyEnv:
        """Make one env, or whatever vector env a factory gives. A factory's `num_envs` argument is passed `envs`."""
        if self.spec is not None and self.spec.entry_point is None:
            return self.make_native(envs)
        with making(self.name):
            kwargs = self.rendering().kwargs if self.view.needs_rendering else self.kwargs
            if self.spec is not None:
                env = self._make_registered(self.spec, kwargs)
            elif self.is_instance:
                env = self.target
            else:
                factory = self._factory()
                if imports.accepts(factory, "num_envs"):
                    kwargs = {"num_envs": envs, **kwargs}
                if self.device is not None and imports.accepts(factory, "device"):
                    kwargs = {"device": self.device, **kwargs}
                env = factory(**kwargs)
            return self._wrapped(env)

    def make_native(self, envs: int) -> AnyEnv:
        """Make the env's own vectorised implementation."""
        if self.spec is None:
            return self.make(envs)
        if self.spec.vector_entry_point is None:
            raise InputError(
                f"{self.name} has no native vector env; use --vector sync or subprocess, or name a task of EnvPool's, "
                f"as in {pool.ID_PREFIX}Pendulum-v1"
            )
        with making(self.name):
            env = gymnasium.make_vec(self.spec, num_envs=envs, vectorization_mode="vector_entry_point", **self.kwargs)
            return self._wrapped(env)

    def _make_registered(self, spec: EnvSpec, kwargs: Mapping[str, Any]) -> gymnasium.Env:
        try:
            with mujoco_warnings_as_notices(spec):
                return self.view.make(spec, kwargs, self.name)
        except AssertionError:
            if comes_from(spec, "gymnasium_robotics"):
                _check_mujoco_suits_robotics(self.name)
            raise

    def _factory(self) -> Callable[..., Any]:
        if not isinstance(self.target, str):
            return self.target
        if self.target.startswith(pool.ID_PREFIX) and ":" not in self.target:
            return partial(pool.PoolEnv, self.target)
        place, name = imports.split_name(self.target)
        assert place is not None
        return imports.find_callable(imports.import_place(place), name, f"env or factory in {place}")

    def _wrapped(self, env: Any) -> AnyEnv:
        if isinstance(env, TensorEnv):
            from gambol.envs.simulator import Simulator  # It imports torch.

            env = SimulatorVectorEnv(Simulator(env, self.name))
        self._check_is_env(env, maker="it")
        try:
            return self._with_wrappers(env)
        except BaseException:
            if not self.is_instance:  # It may hold a robot open, and nothing else could close it.
                env.close()
            raise

    def _with_wrappers(self, env: AnyEnv) -> AnyEnv:
        env = self.view.under_wrappers(env, self.name)
        for wrapper in self.wrappers:
            env = _apply_named_wrapper(wrapper, env) if isinstance(wrapper, str) else wrapper(env)
            self._check_is_env(env, maker=f"the wrapper {wrapper}")
        return self.view.over_wrappers(env, self.name, self.spec)

    def _check_is_env(self, env: Any, *, maker: str) -> None:
        """Refuse what is no Gymnasium env, and name the cure for the usual mistakes."""
        if isinstance(env, AnyEnv):
            if not all(hasattr(env, space) for space in ("observation_space", "action_space")):
                raise InputError(f"{self.name} must set its observation_space and its action_space")
            return
        if hasattr(env, "step_async"):
            raise InputError(f"{self.name} is another library's vector env; give a function that makes one env")
        if hasattr(env, "step") and hasattr(env, "reset"):
            raise old_api(self.name, f"{type(env).__name__} is not a gymnasium.Env")
        raise InputError(f"cannot make {self.name}: {maker} gave {type(env).__name__}, not a Gymnasium env")


def _check_mujoco_suits_robotics(name: str) -> None:
    """Gymnasium-Robotics compares a joint's type with MuJoCo's enum in a way that fails in newer versions of MuJoCo."""
    version = metadata.version("mujoco")
    major, minor = map(int, version.split(".")[:2])
    if (major, minor) >= _MUJOCO_THAT_BREAKS_ROBOTICS:
        raise InputError(f"{name} needs an older MuJoCo than {version}; {install_hint('robotics')}")


def _find_spec(name: str) -> EnvSpec | None:
    """Return the registered env that a name means, or None if it means a factory or a task of EnvPool's."""
    place, env_id = imports.split_name(name)
    if place == "shimmy":
        imports.import_known_package(env_id)
    if place is not None:
        module = imports.import_place(place)
        if env_id.isidentifier() and (hasattr(module, env_id) or place.endswith(".py")):
            return None
    elif name.endswith(".py"):
        raise InputError(f"name the function or class that makes the env, as in {name}:make_env")
    elif name.startswith(pool.ID_PREFIX):
        pool.check_task(name)
        return None
    elif env_id not in gymnasium.registry:
        imports.import_known_package(env_id)
    if env_id not in gymnasium.registry:
        raise unknown_name("env", env_id, gymnasium.registry)
    return gymnasium.registry[env_id]


def split_wrapper(wrapper: str) -> tuple[str | None, str, dict[str, Any]]:
    """Split "[PLACE:]NAME[:KEY=VALUE,...]" into the file or module, the name and the arguments."""
    origin = f"the wrapper {wrapper}"
    full_name, items = parse_value(values.split_arguments, wrapper, origin)
    place, name = imports.split_name(full_name)
    return place, name, parse_value(values.keywords, items, origin)


def _apply_named_wrapper(wrapper: str, env: AnyEnv) -> Any:
    """Wrap the env in a wrapper that is given as text. One without a file or module is Gymnasium's."""
    place, name, arguments = split_wrapper(wrapper)
    default_place = "gymnasium.wrappers.vector" if isinstance(env, VectorEnv) else "gymnasium.wrappers"
    module = imports.import_place(place or default_place)
    wrapper_class = imports.find_callable(module, name, kind="wrapper")
    return wrapper_class(env, **arguments)
