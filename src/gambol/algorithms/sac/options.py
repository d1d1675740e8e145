"""SAC's options, and its one default setting."""

from dataclasses import dataclass

from gambol.algorithms.sac import settings
from gambol.config import values
from gambol.config.algorithm_spec import ONE_ROBOT, ROBOT_PRESET, Values
from gambol.config.declare import option
from gambol.config.values import optional, real, switch, whole

_UPDATE = settings.Settings()
_RUN_PER_WARM_UP = 20
_RUN_PER_CLONED_WARM_UP = 5


@dataclass(frozen=True)
class SACOptions:
    """SAC"""

    batch_size: int = option(settings.BATCH_SIZE, whole(1, 10**9), "number of transitions in each minibatch")
    buffer_size: int = option(1_000_000, whole(1000, 10**10), "capacity of the replay buffer, in steps")
    learning_starts: int = option(
        5000,
        whole(1, 10**12),
        "env steps to collect before the actor starts to learn; a short run lowers the default to a twentieth of its "
        "steps, or to a fifth with --cloning",
    )
    updates_per_step: float = option(
        1.0,
        real(0, 1000, above=True),
        "gradient steps for each env step (the update-to-data ratio); it may be a fraction",
    )
    n_step_return: int = option(
        1, whole(1, 100), "number of steps whose rewards are summed in the critics' target (n-step returns)"
    )
    recency: float = option(
        1.0, real(0, 100), "how strongly sampling from the replay buffer favours recent steps; 0 samples uniformly"
    )
    critic_hidden: tuple[int, ...] = option(
        _UPDATE.critic_hidden, values.widths, "widths of the hidden layers of each critic"
    )
    tau: float = option(
        _UPDATE.target_rate,
        real(0, 1, above=True),
        "fraction by which the target critics move towards the critics at each update (Polyak averaging)",
    )
    target_std: float = option(
        _UPDATE.target_std,
        real(0, 1, above=True),
        "sets the target entropy to that of a Gaussian with this standard deviation; a higher one explores more",
    )
    learning_rate_floor: float = option(
        round(settings.LAST_LEARNING_RATE / settings.FIRST_LEARNING_RATE, 6),
        real(0, 1),
        "the learning rate at the end of a linear schedule, as a fraction of --learning-rate",
    )
    her: bool = option(
        False,
        switch,
        "use hindsight experience replay, which relabels steps with goals that were reached; it is on by default for "
        "a goal env, and --no-her turns it off",
        needs="goals",
    )
    demos: str | None = option(
        None, optional(values.path), "a data set of demonstrations, from which half of each minibatch is drawn"
    )
    cloning: float = option(
        0.0,
        real(0, 1000),
        "with --demos, weight of a behaviour cloning loss on the actor, which falls to 0 over the run",
        needs="demos",
    )
    temporal_gradient_emission: bool = option(
        False,
        switch,
        "with --prior, let the actor's gradient flow back through the prior into its earlier actions",
        needs="prior",
    )


DEFAULTS: Values = {
    "steps": 100_000,
    "envs": 1,
    "n_steps": 8,
    "noise": "SHORTPINK",
    "std": "CONT_DIAG",
    "init_std": 0.5,
    "std_map": "exp",
    "hidden": settings.ACTOR_HIDDEN,
    "activation": "relu",
    "learning_rate": settings.FIRST_LEARNING_RATE,
    "lr_schedule": "linear",
}


def _learning_starts(options: Values) -> int:
    """A policy that starts to learn too soon can settle on a poor gait, but a short run cannot afford to wait.

    A cloned policy already acts well, so it can wait longer for its critics.
    """
    is_cloned = options["demos"] is not None and options["cloning"] > 0
    longest = options["steps"] // (_RUN_PER_CLONED_WARM_UP if is_cloned else _RUN_PER_WARM_UP)
    return int(max(1, min(options["learning_starts"], longest)))


DERIVED = {"learning_starts": _learning_starts}

TRAITS: dict[str, Values] = {
    # A short horizon keeps one step's reward visible among the critics' bins, and a wider σ finds the object sooner.
    "goals": {"her": True, "gamma": 0.95, "target_std": 0.3},
    "images": {"buffer_size": 200_000, "batch_size": 64, "updates_per_step": 0.5, "image_features": 64},
}

PRESETS: dict[str, Values] = {
    ROBOT_PRESET: {
        **ONE_ROBOT,
        # An action shows its effect only some steps later, and a short horizon keeps that effect visible in the values.
        "gamma": 0.95,
        "n_step_return": 3,
        # Smaller networks pay for twice the updates.
        "hidden": (128, 128),
        "critic_hidden": (128, 128),
        "updates_per_step": 2.0,
        # Precision comes last, from recent steps and a low rate.
        "recency": 2.0,
        "learning_rate_floor": 0.05,
        "init_std": 0.3,
        # Young critics are biased, so the actor stays close to its demonstrations until late in the run.
        "cloning": 30.0,
    }
}

# Options that every run has, and why SAC takes no other value for them than its default.
REFUSED = {
    "memory": "cannot apply to sac, which learns from single steps. Use --frame-stack, or take --algo ppo",
    "activation": "cannot change for sac, whose normalised layers use ReLU",
    "ortho_init": "cannot change for sac, whose weight rows are kept at unit length",
    "normalize_reward": "cannot change for sac, whose critics need returns that fit their bins",
    "ratio": "applies only to algorithms that learn from the likelihood of their past actions, such as ppo",
    "fade_signals": "cannot apply to sac, which replays old steps. Lower the signal's strength, or take --algo ppo",
    "first_visits": "cannot apply to sac, which replays old steps. Take the signal e3b, or --algo ppo",
}
