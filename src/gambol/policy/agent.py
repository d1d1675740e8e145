"""A trained policy as its users hold it."""

import json
import os
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from gambol.config import values
from gambol.config.options import OPTIONS, Config
from gambol.config.resolve import config_from_json, parse_value
from gambol.config.values import CUSTOM
from gambol.envs.stored import stored_source
from gambol.errors import InputError, log
from gambol.explore import Noise, make_noise
from gambol.explore.noise_table import is_factory
from gambol.nets.tensors import checked_device, to_arrays, to_tensors
from gambol.policy.control import State
from gambol.policy.dropped_state import DroppedStateCheck
from gambol.policy.files import check_spaces, policy_state, rebuild_policy
from gambol.policy.network import Policy
from gambol.policy.user_encoder import check_encoder_is_named
from gambol.runs.checkpoint import AGENT, IMITATION, Checkpoint, Header
from gambol.runs.saved import find_checkpoint, save_alone
from gambol.spaces.masks import ACTION_MASKS, flat_mask

_CARD_FIGURES = ("return_mean", "return_std", "success_rate", "policy_jitter")
# These shape what a policy sees.
_VIEW_OPTIONS = ("pixels", "image_size", "frame_stack", "preprocess", "wrappers", "model_view")
_SEED_LIMIT = 2**31


class Agent:
    """What `gambol.train` and `gambol.load` return.

    `results` holds the closing figures of the training that made it, and is empty for a loaded agent.
    `policy`, `config`, `env_name` and `noise_factory` are the parts that gambol's own commands work with.
    """

    def __init__(self, policy: Policy, config: Config, env_name: str, steps: int, noise: Any = None) -> None:
        self.policy = policy
        self.config = config
        self.env_name = env_name
        self.noise_factory = noise
        self.steps = steps
        self.results: dict[str, Any] = {}
        self._dropped_state = DroppedStateCheck()
        self._has_warned_of_masks = False
        self.seed(config.run.seed)

    @property
    def observation_space(self) -> Space:
        return self.policy.observations.space

    @property
    def action_space(self) -> Space:
        return self.policy.actions.space

    @property
    def options(self) -> dict[str, Any]:
        """The options that it was trained with."""
        return {name: option.default for name, option in OPTIONS.items()} | self.config.flat()

    def seed(self, seed: int | None) -> None:
        """Restart the noise behind `predict(deterministic=False)`."""
        self._seeds = np.random.default_rng(seed)  # Each change of batch size starts a new noise.
        self._noise: Noise | None = None

    def predict(
        self,
        observation: Any,
        state: Mapping[str, np.ndarray] | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, dict[str, np.ndarray] | None]:
        """Return the action for one observation or a batch, and the state to pass to the next call.

        Call it at every step of the env, also for a policy that holds its actions. The state is all that the policy
        keeps of an episode, such as its memory and its last actions, or None if it keeps nothing. `episode_start`, one
        flag or one for each env, clears it. With `deterministic` off, actions carry the noise of training.
        `action_masks` flags the legal choices of discrete actions, with one mask for each observation.
        """
        policy = self.policy
        batch = policy.observations.batch_size(observation)
        layout = policy.observations
        envs = batch or 1
        observations = layout.stack([observation]) if batch is None else layout.from_batch(observation, batch)
        observations |= self._checked_masks(action_masks, batch)
        starts = episode_start_flags(episode_start, envs)
        tensors = self._checked_state(state, starts)
        self._dropped_state.update(is_dropped=bool(tensors) and state is None and episode_start is None)
        noise = None if deterministic else self._running_noise(starts).sample
        inputs = to_tensors(observations, policy.device)
        policy.check_start(inputs, tensors)
        with torch.no_grad():
            step = policy.step(inputs, tensors, noise)
        rows = step.actions.cpu().numpy()
        action = policy.actions.to_list(rows)[0] if batch is None else policy.actions.to_batch(rows)
        return action, to_arrays(step.state) or None

    def make_env(self, env: Any = None, *, env_kwargs: Any = None, wrappers: Any = None) -> Any:
        """Make the env of training, or `env`, with the wrappers, preprocessing, pixels and frame stack of training."""
        kwargs = parse_value(values.keywords, env_kwargs or {}, "env_kwargs")
        return stored_source(self.env_name, self.config.env, env, kwargs, wrappers).make()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy into the folder `path` with a model card, or as that file if it ends in .safetensors."""
        header = Header(AGENT, self.env_name, self.config.to_json())
        facts = {"env": self.env_name, "observations": self.observation_space, "actions": self.action_space}
        facts |= {name: self.results[name] for name in _CARD_FIGURES if self.results.get(name) is not None}
        save_alone(path, Checkpoint(header, self.steps, {"policy": policy_state(self.policy)}), facts)

    def export_onnx(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Write deterministic `predict` as one graph. Returns what `gambol export --json` prints."""
        from gambol.policy.onnx import export

        file = Path(parse_value(values.output_path, path, "path"))
        if file.is_dir() or (file.exists() and file.suffix.lower() != ".onnx"):
            raise InputError(f"{file} is there already, and is not an ONNX file; choose another name")
        view = {name: self.options[name] for name in _VIEW_OPTIONS}
        return {"onnx": str(file)} | export(self.policy, file, {"env": self.env_name, "view": json.dumps(view)})

    def for_spaces(self, observation_space: Space, action_space: Space, env_name: str) -> "Agent":
        """Return the agent that plays in an env with these spaces, or refuse an env that it cannot play in."""
        check_spaces(self.policy, observation_space, action_space, env_name)
        return self

    def with_noise(self, spec: str | None) -> "Agent":
        """Return an agent that shares this policy, and samples with the noise `spec`. None keeps that of training."""
        if spec is None:
            return Agent(self.policy, self.config, self.env_name, self.steps, self.noise_factory)
        return Agent(self.policy, self.config.replace(noise=values.spec(spec)), self.env_name, self.steps)

    def make_noise(self, envs: int, seed: int | None) -> Noise:
        """Return a fresh noise of the kind used in training, with one row for each env."""
        spec = self.config.explore.noise
        if spec == CUSTOM and not is_factory(self.noise_factory):
            raise InputError("sampling needs the custom noise of training: give its factory, as gambol.load(noise=...)")
        return make_noise(self.noise_factory or spec, (envs, self.policy.actions.outputs), seed)

    def _running_noise(self, starts: np.ndarray) -> Noise:
        """Return the noise of `predict`, which runs on from call to call."""
        if self._noise is None or self._noise.shape[0] != len(starts):
            self._noise = self.make_noise(len(starts), seed=int(self._seeds.integers(_SEED_LIMIT)))
        if starts.any():
            self._noise.reset(starts)
        return self._noise

    def _checked_masks(self, masks: Any, batch: int | None) -> dict[str, np.ndarray]:
        """Return a user's masks as an entry of the observations. `batch` is None for a single observation."""
        policy = self.policy
        if masks is None:
            if policy.has_seen_masks and not self._has_warned_of_masks:
                self._has_warned_of_masks = True
                log.warning(
                    "This policy learnt with action masks: pass action_masks, or it may choose illegal actions."
                )
            return {}
        if not policy.actions.branches:
            raise InputError(f"action_masks needs discrete actions, and this policy acts in {self.action_space}")
        policy.control.check_allows_masks()
        if batch is not None and not (isinstance(masks, Sized) and len(masks) == batch):
            raise InputError(f"action_masks must hold one mask for each of the {batch} observations")
        rows = [masks] if batch is None else masks
        return {ACTION_MASKS: np.stack([flat_mask(row, policy.actions) for row in rows])}

    def _checked_state(self, state: Mapping[str, np.ndarray] | None, starts: np.ndarray) -> State:
        """Copy a user's state into tensors, with zeros for the envs whose episodes begin."""
        fresh = self.policy.initial_state(len(starts))
        if state is None:
            return fresh
        wanted = {name: tuple(tensor.shape) for name, tensor in fresh.items()}
        if not isinstance(state, Mapping) or {name: np.shape(array) for name, array in state.items()} != wanted:
            raise InputError(f"state must be what predict returned for as many observations: {wanted or None}")
        arrays = {name: np.array(array, np.float32) for name, array in state.items()}
        for name, array in arrays.items():
            array[starts] = 0
            if not np.isfinite(array).all():
                raise InputError(f"state[{name!r}] holds a value that is not finite")
        return to_tensors(arrays, self.policy.device)


def episode_start_flags(episode_start: Any, envs: int) -> np.ndarray:
    """Turn the `episode_start` of a `predict`, which is None, one flag or one for each env, into a mask (envs,)."""
    flags = np.asarray(False if episode_start is None else episode_start, bool)
    if flags.shape not in ((), (envs,)):
        raise InputError(f"episode_start has shape {flags.shape}, but there are {envs} observations")
    return np.broadcast_to(flags, envs)


def load(
    path: str | os.PathLike[str], *, checkpoint: str = "latest", device: str = "cpu", encoder: Any = None
) -> Agent:
    """Load an agent from a saved policy, or from a checkpoint of a run."""
    return rebuild_agent(*find_checkpoint(path, checkpoint), device, encoder=encoder)


def rebuild_agent(source: Path, stored: Checkpoint, device: str, noise: Any = None, *, encoder: Any = None) -> Agent:
    """Make the agent of a checkpoint that was read from `source`. `noise`, a spec or a factory, replaces its own."""
    if stored.header.kind == IMITATION:
        from gambol.policy.chunks.agent import rebuild_imitation_agent  # Its agent is a subclass of this one.

        check_encoder_is_named(None, encoder)
        return rebuild_imitation_agent(source, stored, device, noise)
    if stored.header.kind != AGENT:
        raise InputError(f"{source} is a world model, not an agent. See `gambol world --help`.")
    policy = rebuild_policy(stored, source, encoder=encoder).to(checked_device(device))
    config = config_from_json(stored.header.options, str(source))
    if isinstance(noise, str):
        config = config.replace(noise=values.spec(noise))
        noise = None
    return Agent(policy, config, stored.header.subject, stored.step, noise)
