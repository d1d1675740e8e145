"""A tensor simulator through numpy arrays, for evaluating, for recording, and for learners that work on the host."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gambol.envs.autoreset import final_observations_info
from gambol.envs.batch import Restored
from gambol.envs.tensor_env import TensorEnv
from gambol.envs.vector import VectorEnvs
from gambol.errors import EnvError
from gambol.storage import Tree

if TYPE_CHECKING:
    from gambol.envs.simulator import Simulator, Tensors

_SEED_LIMIT = 2**31
_NO_STATE = "the simulator has no state_dict"


class SimulatorVectorEnv(VectorEnv):
    """A `Simulator` as a Gymnasium vector env in same-step mode."""

    def __init__(self, simulator: "Simulator") -> None:
        env = simulator.env
        self.simulator = simulator
        self.num_envs = simulator.count
        self.single_observation_space = simulator.layout.space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_fps": env.render_fps}
        self.render_mode = None if type(env).render is TensorEnv.render else "rgb_array"
        self.max_episode_steps = env.max_episode_steps

    @property
    def observations(self) -> Any:
        """The present ones."""
        return self._nested(self.simulator.observations)

    def with_frame_stack(self, count: int) -> "SimulatorVectorEnv":
        """The same simulator, with frames that are stacked on its device."""
        return SimulatorVectorEnv(self.simulator.with_frame_stack(count))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.simulator.reset(int(self.np_random.integers(_SEED_LIMIT)) if seed is None else seed)
        return self.observations, {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        step = self.simulator.step(self.simulator.actions_on_device(actions))
        outcome = [step.rewards, step.terminated, step.truncated, step.info]
        rewards, terminated, truncated, info = self.simulator.to_host(outcome)
        ended = terminated | truncated
        if ended.any():
            finals = self._nested(step.final_observations)
            info = info | {"final_info": info} | final_observations_info(self.single_observation_space, finals, ended)
        return self.observations, rewards, terminated, truncated, info

    def action_masks(self) -> np.ndarray | None:
        return self.simulator.to_host(self.simulator.action_masks())

    def render(self) -> tuple[Any, ...]:
        """Draw the first env alone."""
        return (self.simulator.to_host(self.simulator.env.render()),)

    def close_extras(self, **kwargs: Any) -> None:
        self.simulator.env.close()

    def _nested(self, tensors: "Tensors") -> Any:
        return self.simulator.layout.nest(self.simulator.to_host(tensors))


class SimulatorEnvs(VectorEnvs):
    """The batch of a simulator without wrappers, whose episodes a checkpoint can hold."""

    def __init__(self, env: SimulatorVectorEnv, name: str, *, owns: bool, info_keys: Sequence[str]) -> None:
        super().__init__(env, name, owns=owns, info_keys=info_keys)
        self.simulator = env.simulator
        self.description = f"as {type(env.simulator.env).__name__} on {env.simulator.device}"
        self._vector_env = env

    def state_dict(self) -> Tree:
        return {"envs": [{"lost": _NO_STATE}] * self.count, "simulator": self.simulator.state_dict()}

    def load_state_dict(self, state: Tree, seeds: Sequence[int]) -> Restored:
        if state.get("simulator") is None:
            return self._start_anew(seeds, reason=_NO_STATE)
        self.reset(seeds)
        try:
            self.simulator.load_state_dict(state["simulator"])
        except EnvError as error:  # A generator's state, for one, does not carry over to another kind of device.
            return self._start_anew(seeds, reason=str(error))
        returns, lengths = self.simulator.to_host([self.simulator.returns, self.simulator.lengths])
        self._lengths[:] = lengths
        return Restored(self._observe(self._vector_env.observations), returns, lengths, reasons=[None] * self.count)
