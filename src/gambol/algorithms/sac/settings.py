"""The numbers that define SAC's networks and update."""

from dataclasses import dataclass

ACTOR_HIDDEN = (128, 128, 128)
BATCH_SIZE = 128
# The rate falls linearly over a run.
FIRST_LEARNING_RATE = 1e-3
LAST_LEARNING_RATE = 2e-4


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the update needs to know beside its batch and its learning rate."""

    critic_hidden: tuple[int, ...] = (160, 160, 160)
    # A critic gives probabilities to `bins` evenly spaced returns, from -max_value to max_value.
    bins: int = 64
    max_value: float = 5.0
    # At 1 the lower of the two critics is trusted alone (clipped double Q-learning), and at 0 they are averaged.
    # None means 0 until a batch holds a termination, and 1 from then on: caution pays where an agent can fall, and
    # elsewhere it only slows learning.
    pessimism: float | None = None
    # The share of the way that each update moves the target critics, and the critics' running statistics.
    target_rate: float = 0.02
    statistics_rate: float = 0.03
    # The actor and the temperature learn once in this many updates.
    actor_period: int = 2
    initial_temperature: float = 0.003
    # The temperature steers the policy's entropy towards that of a Gaussian with this σ.
    target_std: float = 0.15
