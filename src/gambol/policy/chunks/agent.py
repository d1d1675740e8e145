"""An imitating policy as its users hold it, and as a checkpoint stores it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from gambol.config.imitation import ImitationConfig
from gambol.errors import InputError, log
from gambol.explore import Noise, make_noise
from gambol.nets.tensors import checked_device, to_arrays, to_tensors
from gambol.policy.agent import Agent
from gambol.policy.chunks.layout import ChunkLayout
from gambol.policy.chunks.network import ChunkNetwork
from gambol.policy.chunks.policy import ChunkPolicy
from gambol.policy.chunks.routes import Route, check_actions, describe_routes, find_routes
from gambol.runs.checkpoint import IMITATION, Checkpoint, Header
from gambol.runs.saved import save_alone
from gambol.spaces.description import describe, rebuild
from gambol.spaces.observations import ObservationLayout
from gambol.storage import Tree, check_version, expecting_contents

FORMAT_VERSION = 1
_CARD_FIGURES = ("validation_error", "repeat_last_error", "return_mean", "return_std", "success_rate")
_NO_OTHER_NOISE = "an imitating policy takes no other noise: it samples whole chunks, each from white noise"


class ImitationAgent(Agent):
    """What `gambol.imitate` returns. `imitation` holds the options of its training, and `data` the path it read."""

    policy: ChunkPolicy  # type: ignore[assignment]

    def __init__(self, policy: ChunkPolicy, imitation: ImitationConfig, data: str, steps: int) -> None:
        super().__init__(policy, imitation.agent_config(), imitation.env, steps)  # type: ignore[arg-type]
        self.imitation = imitation
        self.data = data

    @property
    def options(self) -> dict[str, Any]:
        """The options that it was trained with, and those by which an env is shown to it."""
        return vars(self.config.env) | self.imitation.flat()

    def predict(self, observation: Any, *arguments: Any, **keywords: Any) -> tuple[Any, dict[str, np.ndarray] | None]:
        """As `Agent.predict`. A policy that reads a single column also takes it without a dict around it."""
        space = self.observation_space
        if isinstance(space, spaces.Dict) and len(space) == 1 and not isinstance(observation, Mapping):
            observation = dict.fromkeys(space.keys(), observation)
        return super().predict(observation, *arguments, **keywords)

    def for_spaces(self, observation_space: Space, action_space: Space, env_name: str) -> "ImitationAgent":
        """Return an agent that shares this network, and reads the data's columns from an env's observations."""
        network = self.policy.network
        layout = network.layout
        observations = ObservationLayout(observation_space)
        routes = find_routes(layout.states, layout.cameras, observations, self.imitation.play.env_keys, env_name)
        if describe(action_space) != describe(self.action_space):
            check_actions(layout, action_space, env_name)
        if routes != self.policy.routes:
            log.warning(f"In {env_name}, {describe_routes(routes, layout.states, observations)}.")
        policy = ChunkPolicy(network, observation_space, action_space, routes)
        return ImitationAgent(policy, self.imitation, self.data, self.steps)

    def save(self, path: str | os.PathLike[str]) -> None:
        header = Header(IMITATION, self.data, self.imitation.to_json())
        facts = {"observations": self.observation_space, "actions": self.action_space}
        facts |= {name: self.results[name] for name in _CARD_FIGURES if self.results.get(name) is not None}
        save_alone(path, Checkpoint(header, self.steps, {"policy": chunk_policy_state(self.policy)}), facts)

    def with_noise(self, spec: str | None) -> "ImitationAgent":
        if spec is not None:
            raise InputError(f"{_NO_OTHER_NOISE}. --stochastic lets it sample.")
        return ImitationAgent(self.policy, self.imitation, self.data, self.steps)

    def make_noise(self, envs: int, seed: int | None) -> Noise:
        """Return the noise from which sampled chunks start."""
        return make_noise("WHITE", (envs, self.policy.network.code_width), seed)


def chunk_policy_state(policy: ChunkPolicy) -> Tree:
    """Return the policy as a component of a checkpoint."""
    return {
        "format_version": FORMAT_VERSION,
        "observation_space": describe(policy.observations.space),
        "action_space": describe(policy.actions.space),
        "routes": [[name, *route] for name, route in policy.routes.items()],
        "layout": policy.network.layout.to_json(),
        "weights": to_arrays(policy.network.state_dict()),
    }


def rebuild_imitation_agent(source: Path, stored: Checkpoint, device: str, noise: Any = None) -> ImitationAgent:
    """Make the agent of an imitation's checkpoint that was read from `source`."""
    if noise is not None:
        raise InputError(_NO_OTHER_NOISE)
    with expecting_contents(source):
        state = stored.components["policy"]
        check_version(state, FORMAT_VERSION, source)
        config = ImitationConfig.from_json(stored.header.options)
        network = ChunkNetwork(ChunkLayout.from_json(state["layout"]), config.policy)
        network.load_state_dict(to_tensors(state["weights"], network.noises.device))
        routes = {name: Route(field, start) for name, field, start in state["routes"]}
        policy = ChunkPolicy(network, rebuild(state["observation_space"]), rebuild(state["action_space"]), routes)
    return ImitationAgent(policy.to(checked_device(device)), config, stored.header.subject, stored.step)
