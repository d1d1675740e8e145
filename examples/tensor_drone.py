"""A simulator in plain torch: thousands of planar drones, each of which must fly to a target and hover there.

gambol train examples/tensor_drone.py:Drones --envs 1024 --steps 500k --n-steps 32 --batch-size 4096 --n-epochs 4 \
    --learning-rate 3e-3 --noise white

Add --device cuda to keep every step on a GPU.
"""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from gambol.envs import TensorEnv, TensorStep

STEP_SECONDS = 0.04
GRAVITY = 9.8
TURNING = 2.0  # angular acceleration for each newton by which the rotors differ
DRAG = 0.5
ARENA = 2.0  # metres from the target, beyond which a drone is lost
SIDE = 64  # of a frame, in pixels


class Drones(TensorEnv):
    """A drone weighs 1 kg. Its state is its place relative to the target, its tilt, and the rates of those three."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = spaces.Box(0.0, GRAVITY, (2,), np.float32)  # each rotor's thrust, in newtons
    max_episode_steps = 100
    render_fps = 1 / STEP_SECONDS

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        self.num_envs = num_envs
        self.device = device
        self.generator = torch.Generator(device)
        self.spread = torch.tensor([1.0, 1.0, 0.3, 0.0, 0.0, 0.0], device=device)

    def reset(self, seed: int) -> Tensor:
        self.generator.manual_seed(seed)
        self.state = self.draw_starts()
        self.steps = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        return self.state

    def step(self, actions: Tensor) -> TensorStep:
        pose, rates = self.state.chunk(2, dim=1)
        tilt = pose[:, 2]
        left, right = actions.unbind(dim=1)
        thrust = left + right
        push = torch.stack([-thrust * tilt.sin(), thrust * tilt.cos() - GRAVITY, TURNING * (right - left)], dim=1)
        rates = rates + STEP_SECONDS * (push - DRAG * rates)
        reached = torch.cat([pose + STEP_SECONDS * rates, rates], dim=1)

        distance = reached[:, :2].norm(dim=1)
        terminated = distance > ARENA
        truncated = self.steps + 1 >= self.max_episode_steps
        # `where` restarts the ended envs without asking which they are, which would make the host wait for the GPU.
        ended = terminated | truncated
        self.state = torch.where(ended[:, None], self.draw_starts(), reached)
        self.steps = torch.where(ended, 0, self.steps + 1)
        return TensorStep(
            observations=self.state,
            rewards=torch.exp(-2 * distance),
            terminated=terminated,
            truncated=truncated,
            final_observations=reached,
            info={"is_success": distance < 0.1, "distance": distance},
        )

    def draw_starts(self) -> Tensor:
        uniform = torch.rand(self.num_envs, 6, generator=self.generator, device=self.device)
        return (2 * uniform - 1) * self.spread

    def render(self) -> Tensor:
        x, height, tilt = self.state[0, :3]
        axis = torch.linspace(-ARENA, ARENA, SIDE, device=self.device)
        right = axis[None, :]
        up = -axis[:, None]
        along = (right - x) * tilt.cos() + (up - height) * tilt.sin()
        across = (up - height) * tilt.cos() - (right - x) * tilt.sin()
        frame = torch.full((SIDE, SIDE, 3), 240, dtype=torch.uint8, device=self.device)
        frame[right.hypot(up) < 0.15] = frame.new_tensor([220, 60, 50])
        frame[(along.abs() < 0.35) & (across.abs() < 0.07)] = frame.new_tensor([30, 60, 140])
        return frame

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state, "steps": self.steps, "generator": self.generator.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.set_state(state["generator"])
        self.state = state["state"].to(self.device)
        self.steps = state["steps"].to(self.device)


if __name__ == "__main__":
    import gambol

    agent = gambol.train(
        Drones,
        envs=1024,
        steps=500_000,
        n_steps=32,
        batch_size=4096,
        n_epochs=4,
        learning_rate=3e-3,
        noise="white",
        device="cuda" if torch.cuda.is_available() else "cpu",
    )
    print(f"success rate: {agent.results['success_rate']:.0%}")
