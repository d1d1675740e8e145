"""The options and the preset values that PPO, A2C and A3C share."""

from dataclasses import dataclass

from gambol.config.algorithm_spec import Values
from gambol.config.declare import option
from gambol.config.values import optional, real, switch, whole


@dataclass(frozen=True)
class ActorCriticOptions:
    """Actor and critic"""

    use_gae: bool = option(True, switch, "use generalised advantage estimation (GAE)")
    gae_lambda: float = option(
        0.95, real(0, 1), "GAE's λ, which trades bias (at 0) against variance (at 1)", needs="use_gae"
    )
    normalize_advantage: bool = option(True, switch, "standardise the advantages in each minibatch")
    ent_coef: float = option(0.0, real(0), "weight of the entropy bonus in the loss")
    vf_coef: float = option(0.5, real(0), "weight of the value function's loss")
    max_grad_norm: float | None = option(
        0.5, optional(real(0, above=True)), "clip the gradient to this norm, or none for no clipping"
    )
    sequence_length: int = option(
        16, whole(1, 10**5), "with --memory, the number of steps that gradients flow back through time", needs="memory"
    )
    consistency: float = option(
        0.02,
        real(0),
        "with --objects, weight of the loss that makes the policy act the same with and without pasted objects",
        needs="objects",
    )


# No preset has a prior: it gives `predict` a state to carry, which a user should ask for.
CONTINUOUS: Values = {"noise": "COLOR_0.5"}  # the best on average in the benchmark of noises
# A signal pays only for places that the agent gets to, and white noise dithers on the spot. Pink noise in long blocks
# would keep each env to one direction for many episodes.
NOVELTY: dict[str, Values] = {
    "novelty": {"noise": "COLOR_1_64", "fade_signals": True},
    "discrete novelty": {"first_visits": True, "break_loops": True, "ent_coef": 0.01},
    # Counting visits would copy each step to the host, and a past for each of thousands of envs would slow the steps.
    "tensors": {"first_visits": False, "break_loops": False},
}
FALLING_RATE: Values = {"learning_rate": 1e-3, "lr_schedule": "linear"}
ATARI: Values = {
    "steps": 10_000_000,
    "clip_reward": 1.0,
    "normalize_reward": False,
    "image_features": 512,
    "ent_coef": 0.01,
    "eval_step_limit": 27_000,
    "fade_signals": False,  # A first point is not yet a success.
}
