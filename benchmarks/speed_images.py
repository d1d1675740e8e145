"""Steps per second on MiniGrid's images, beside Stable-Baselines3's PPO and sb3-contrib's RecurrentPPO.

The peers get gambol's network, written as a features extractor, and the same hyperparameters. Timing is as in speed.py.
gambol computes MiniGrid's observation by a quicker routine, so the peers are timed with that routine too.
"""

from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from harness import save
from speed import in_turns, process, rate, show, trainer

TASK = "MiniGrid-DoorKey-8x8-v0"
ENVS = 16
SHARED = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3, "ent_coef": 0.01}
ROLLOUT = ENVS * SHARED["n_steps"]


def gambol_speed(memory: str | None, rollouts: int) -> float:
    run = trainer(TASK, memory=memory, envs=ENVS, vector="sync", **SHARED)
    return rate(run.advance, amount=ROLLOUT, repeats=rollouts)


@cache
def peer(memory: str | None, quick_env: bool) -> Any:
    import gymnasium
    import torch
    from minigrid.wrappers import ImgObsWrapper
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    from gambol.envs.minigrid import MiniGridSuccess, make_fast_minigrid

    class Codes(BaseFeaturesExtractor):
        def __init__(self, space: gymnasium.Space) -> None:
            super().__init__(space, 64)
            layers = nn.Conv2d(21, 16, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten()
            self.layers = nn.Sequential(*layers, nn.Linear(288, 64), nn.ReLU())

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            columns = images.long() + torch.tensor([0, 11, 17])[:, None, None]
            return self.layers(images.new_zeros(len(images), 21, 7, 7).scatter_(1, columns, 1.0))

    def make() -> gymnasium.Env:
        if quick_env:
            return ImgObsWrapper(MiniGridSuccess(make_fast_minigrid(gymnasium.spec(TASK), {})))
        return ImgObsWrapper(gymnasium.make(TASK))

    torch.set_num_threads(1)
    net = {"features_extractor_class": Codes, "normalize_images": False, "net_arch": [64, 64]}
    if memory is None:
        return PPO("CnnPolicy", make_vec_env(make, ENVS), policy_kwargs=net, device="cpu", **SHARED)
    net |= {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
    return RecurrentPPO("CnnLstmPolicy", make_vec_env(make, ENVS), policy_kwargs=net, device="cpu", **SHARED)


def peer_speed(memory: str | None, quick_env: bool, rollouts: int) -> float:
    learn = partial(peer(memory, quick_env).learn, ROLLOUT, reset_num_timesteps=False)
    return rate(learn, amount=ROLLOUT, repeats=rollouts)


if __name__ == "__main__":
    results = {}
    with ExitStack() as stack:
        ours = process(stack)
        theirs = process(stack)
        for memory in (None, "lstm"):
            contenders = {
                "gambol": (ours, partial(gambol_speed, memory), 2),
                "peer": (theirs, partial(peer_speed, memory, False), 1),
                "peer, with gambol's observation": (theirs, partial(peer_speed, memory, True), 1),
            }
            results[f"memory {memory}"] = show(f"memory {memory}", in_turns(contenders, turns=5))
    save("speed-images", results)
