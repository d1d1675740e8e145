"""A tensor simulator with known answers, which uses every kind of space and overwrites its own tensors."""

import numpy as np
import torch
from gymnasium import spaces

from gambol.envs import TensorEnv, TensorStep


class Clocks(TensorEnv):
    """Env i counts its steps up to 3 + i % 3. Odd envs then terminate, and even ones are truncated.

    A step pays its door's number, less the force's distance from 1. In env 1 it commits the `fault` at step 2.
    """

    action_space = spaces.Dict(door=spaces.Discrete(3, start=5), force=spaces.Box(0, 4, (2,), np.float64))
    max_episode_steps = 5

    def __init__(self, num_envs, device="cpu", camera=False, masks=False, fault=None, stores=True):
        self.num_envs = num_envs
        self.device = device
        self.masks = masks
        self.fault = fault
        self.stores = stores
        parts = {"count": spaces.Box(0, 5, (1,)), "luck": spaces.Box(0, 1, (2,)), "side": spaces.Discrete(2, start=7)}
        if camera:
            parts["eye"] = spaces.Box(0, 255, (8, 8, 3), np.uint8)
        self.observation_space = spaces.Dict(parts)
        self.rows = torch.arange(num_envs, device=device)
        self.generator = torch.Generator(device)
        self.count = torch.zeros(num_envs, 1, device=device)
        self.luck = torch.zeros(num_envs, 2, device=device)

    def reset(self, seed):
        self.generator.manual_seed(seed)
        self.count.zero_()
        self.luck.uniform_(generator=self.generator)
        return self.observe(self.count)

    def step(self, actions):
        door = actions["door"]
        force = actions["force"]
        assert (door.dtype, force.dtype, force.device) == (torch.int64, torch.float64, self.rows.device)
        is_wrong = (force < 0).any(dim=1) | (force > 4).any(dim=1) | (door < 5) | (door > 7)
        if self.masks:
            is_wrong |= door == self.locked_door()
        rewards = (door - (force - 1).abs().mean(dim=1)).masked_fill(is_wrong, torch.nan)
        force.zero_()
        self.count += 1
        self.luck.uniform_(generator=self.generator)
        ended = self.count[:, 0] == 3 + self.rows % 3
        finals = self.observe(self.count.clone())
        self.count.masked_fill_(ended[:, None], 0)
        parts = {
            "observations": self.observe(self.count),
            "rewards": rewards,
            "terminated": ended & (self.rows % 2 == 1),
            "truncated": ended & (self.rows % 2 == 0),
            "final_observations": finals,
            "info": {"is_success": door == 7, "log": {"count": finals["count"][:, 0], "all": 2.5}, "wide": self.luck},
        }
        if self.fault is not None:
            self.fault(parts, (self.rows == 1) & (finals["count"][:, 0] == 2))
        return TensorStep(**parts)

    def observe(self, count):
        eye = (255 * self.luck[:, :1, None, None]).expand(-1, 8, 8, 3).to(torch.uint8)
        return {"count": count, "luck": self.luck, "side": 7 + count[:, 0].long() % 2, "eye": eye}

    def locked_door(self):
        return 5 + (3 * self.luck[:, 0]).long()

    def action_masks(self):
        return self.locked_door()[:, None] != torch.arange(5, 8, device=self.device) if self.masks else None

    def render(self):
        return (50 * self.count[0]).expand(16, 16, 3).to(torch.uint8)

    def state_dict(self):
        return {"tensors": [self.count, self.luck], "random": self.generator.get_state()} if self.stores else None

    def load_state_dict(self, state):
        self.generator.set_state(state["random"])
        for own, stored in zip((self.count, self.luck), state["tensors"], strict=True):
            own.copy_(stored)
