"""A recipe for an env: an id, a factory in a file, a function or a ready env, with arguments and wrappers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from gambol.config import values
from gambol.config.resolve import parse_value
from gambol.envs import imports
from gambol.envs.faults import making, mujoco_warnings_as_notices, old_api
from gambol.envs.view import View
from gambol.errors import InputError, unknown_name

AnyEnv = gymnasium.Env | VectorEnv
Wrapper = str | Callable[[Any], Any]
PYTHON = "<python> "  # starts the stored name of an env that was given as an object
_PLAIN = View()


@dataclass(frozen=True)
class EnvSource:
    target: Any
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Wrapper] = ()
    view: View = _PLAIN
    spec: EnvSpec | None = None  # kept, because another process may not have the id registered

    @classmethod
    def find(cls, target: Any, kwargs: Mapping[str, Any], wrappers: Sequence[Wrapper], view: View = _PLAIN) -> Self:
        if not isinstance(target, str):
            source = cls(target, kwargs, wrappers, view)
            if source.is_instance and kwargs:
                raise InputError("env_kwargs cannot apply to an env that is already made")
            return source
        source = cls(target.strip(), kwargs, wrappers, view)
        with making(source.name):
            return replace(source, spec=_find_spec(source.target))

    @property
    def is_instance(self) -> bool:
        return not isinstance(self.target, str) and not callable(self.target)

    @property
    def name(self) -> str:
        if isinstance(self.target, str):
            return self.target
        spec = getattr(self.target, "spec", None)
        return PYTHON + (getattr(spec, "id", None) or getattr(self.target, "__name__", type(self.target).__name__))

    def portable(self) -> Self:
        """For another process, which must import a file or module itself before it can find what that registers."""
        has_place = isinstance(self.target, str) and imports.split_name(self.target)[0] is not None
        return replace(self, spec=None) if has_place else self

    def arrived(self) -> Self:
        """A `portable` one, in the other process."""
        return self if self.spec is not None else self.find(self.target, self.kwargs, self.wrappers, self.view)

    def rendering(self) -> Self:
        """The same env, drawing frames if its maker can be told to."""
        if self.is_instance or not (self.spec or imports.accepts(self._factory(), "render_mode", via_kwargs=True)):
            return self
        return replace(self, kwargs={**self.kwargs, "render_mode": "rgb_array"})

    def make(self, envs: int = 1) -> AnyEnv:
        """One env, or whatever vector env a factory gives. A factory with a `num_envs` argument is passed `envs`."""
        with making(self.name):
            kwargs = (self.rendering() if self.view.pixels else self).kwargs
            if self.spec is not None:
                with mujoco_warnings_as_notices(self.spec):
                    env = self.view.make(self.spec, kwargs)
            elif self.is_instance:
                env = self.target
            else:
                factory = self._factory()
                env = factory(**({"num_envs": envs} if imports.accepts(factory, "num_envs") else {}) | dict(kwargs))
            return self._wrapped(env)

    def make_native(self, envs: int) -> AnyEnv:
        """The env's own vectorised implementation."""
        if self.spec is None:
            return self.make(envs)
        if self.spec.vector_entry_point is None:
            raise InputError(f"{self.name} has no native vector env; use --vector sync or subprocess")
        with making(self.name):
            return self._wrapped(gymnasium.make_vec(self.spec, envs, "vector_entry_point", **self.kwargs))

    def _factory(self) -> Callable[..., Any]:
        if not isinstance(self.target, str):
            return self.target
        place, name = imports.split_name(self.target)
        assert place is not None
        return imports.find_callable(imports.import_place(place), name, f"env or factory in {place}")

    def _wrapped(self, env: Any) -> AnyEnv:
        self._check_is_env(env, "it")
        env = self.view.under_wrappers(env, self.name)
        for wrapper in self.wrappers:
            env = _find_wrapper(wrapper, isinstance(env, VectorEnv))(env) if isinstance(wrapper, str) else wrapper(env)
            self._check_is_env(env, f"the wrapper {wrapper}")
        return self.view.over_wrappers(env, self.name, self.spec)

    def _check_is_env(self, env: Any, maker: str) -> None:
        if isinstance(env, AnyEnv):
            if not all(hasattr(env, space) for space in ("observation_space", "action_space")):
                raise InputError(f"{self.name} must set its observation_space and its action_space")
            return
        if hasattr(env, "step_async"):
            raise InputError(f"{self.name} is another library's vector env; give a function that makes one env")
        if hasattr(env, "step") and hasattr(env, "reset"):
            raise old_api(self.name, f"{type(env).__name__} is no gymnasium.Env")
        raise InputError(f"cannot make {self.name}: {maker} gave {type(env).__name__}, not a Gymnasium env")


def _find_spec(name: str) -> EnvSpec | None:
    """The registered env that a name means, or None if it means a factory."""
    place, env_id = imports.split_name(name)
    if place is not None:
        module = imports.import_place(place)
        if env_id.isidentifier() and (hasattr(module, env_id) or place.endswith(".py")):
            return None
    elif name.endswith(".py"):
        raise InputError(f"name the function or class that makes the env, as in {name}:make_env")
    elif env_id not in gymnasium.registry:
        imports.import_known_package(env_id)
    if env_id not in gymnasium.registry:
        raise unknown_name("env", env_id, gymnasium.registry)
    return gymnasium.registry[env_id]


def split_wrapper(wrapper: str) -> tuple[str | None, str, dict[str, Any]]:
    """Split "[PLACE:]NAME[:KEY=VALUE,...]"."""
    name, items = parse_value(values.split_arguments, wrapper, f"the wrapper {wrapper}")
    return *imports.split_name(name), parse_value(values.keywords, items, f"the wrapper {wrapper}")


def _find_wrapper(wrapper: str, vector: bool) -> Callable[[Any], Any]:
    place, name, arguments = split_wrapper(wrapper)
    module = imports.import_place(place or ("gymnasium.wrappers.vector" if vector else "gymnasium.wrappers"))
    found = imports.find_callable(module, name, "wrapper")
    return lambda env: found(env, **arguments)
