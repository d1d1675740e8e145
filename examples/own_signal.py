"""A reward signal of your own: a bonus for the cells of a lake that have seldom been visited.

gambol train FrozenLake-v1 --env-kwargs map_name=8x8 is_slippery=false \
    --signals examples/own_signal.py:Rarity:strength=0.05 --fade-signals --steps 60k
"""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium.spaces import Discrete, Space

from gambol.signals import Signal, Transitions


class Rarity(Signal):
    def __init__(self, observation_space: Discrete, action_space: Space, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.visits = torch.zeros(int(observation_space.n), device=self.device)

    def reward(self, batch: Transitions) -> torch.Tensor:
        return (1 + self.visits[batch.next_observations]).rsqrt()

    def update(self, batch: Transitions) -> dict[str, float]:
        self.visits += batch.next_observations[batch.valid].bincount(minlength=len(self.visits))
        return {"rarity/cells_seen": self.visits.count_nonzero().item()}

    # These two let `gambol resume` go on exactly.
    def state_dict(self) -> dict[str, Any]:
        return {"visits": self.visits}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.visits.copy_(state["visits"])


if __name__ == "__main__":
    import gambol

    lake = {"map_name": "8x8", "is_slippery": False}
    rarity = Rarity(Discrete(64), Discrete(4), strength=0.05)
    agent = gambol.train("FrozenLake-v1", env_kwargs=lake, signals=[rarity], fade_signals=True, steps=60_000)
    print(f"return: {agent.results['return_mean']}")
