"""How an algorithm declares itself. It needs no torch, so that `--help` and bad options answer at once."""

import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gambol.errors import InputError, unknown_name

Values = dict[str, Any]

# Presets that serve every env id of a pattern. Any other preset serves the one id that is its name.
FAMILIES = {
    "MiniGrid": r"MiniGrid-|BabyAI-",
    "Atari": r"ALE/|\w+NoFrameskip-",
    "PointMaze": r"PointMaze_",
    "MuJoCo": r"(Hopper|Walker2d|HalfCheetah)-v",
}

ROBOT_PRESET = "robot"
# What that preset sets for every algorithm. Each adds its own settings for learning from few steps.
ONE_ROBOT: Values = {
    "steps": 20_000,
    "envs": 1,
    "max_action_change": 0.1,
    "action_history": 4,
    "replay_cap": 0,
    "eval_episodes": 3,
    "final_episodes": 5,
    "log_every": 200,
}


@dataclass(frozen=True, kw_only=True)
class AlgorithmSpec:
    """An algorithm's entry in the table `ALGORITHMS`.

    Attributes:
        implementation: A subclass of `gambol.learn.algorithm.Algorithm`, or "module:Class" to import it when needed.
        options: A frozen dataclass of its own options, whose docstring is their title in a report. Where two
            algorithms have an option of one name, they share its flag, its parser and its help.
        defaults: Its values for options that all algorithms share, where those differ from the general defaults.
        traits: Further values for a kind of run: "continuous", "goals", "images", "memory", "signals", "tensors"
            for a tensor simulator, and where all signals seek what is new, "novelty" and "discrete novelty". A later
            entry overrides an earlier one.
        presets: Values tuned for one env id, or for one of the `FAMILIES`.
        derived: Defaults that depend on other options, each as a function of all of them.
        refused: Shared options that it cannot follow, each with the rest of a sentence that says why.
        policy: The class of its policy, as "module:Class".
        checkpoint_seconds: The longest time between checkpoints, if it is not the usual one.
        is_asynchronous: Whether workers compute gradients, which the learner applies as they arrive.
        is_off_policy: Whether it is an `OffPolicyAlgorithm`, which can learn while the env goes on.
    """

    implementation: type | str
    options: type
    defaults: Values = field(default_factory=dict)
    traits: Mapping[str, Values] = field(default_factory=dict)
    presets: Mapping[str, Values] = field(default_factory=dict)
    derived: Mapping[str, Callable[[Values], Any]] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=dict)
    policy: str = "gambol.policy.network:Policy"
    checkpoint_seconds: float | None = None
    is_asynchronous: bool = False
    is_off_policy: bool = False

    def load(self) -> Any:
        """The class that implements the algorithm."""
        if isinstance(self.implementation, str):
            return pkgutil.resolve_name(self.implementation)
        return self.implementation

    def load_policy(self) -> Any:
        """The class of the algorithm's policy."""
        return pkgutil.resolve_name(self.policy)

    def choose_preset(self, wanted: str, env_name: str) -> str:
        """The name of the preset that `--preset` means for this env, or "none"."""
        if wanted.lower() == "auto":
            for name in self.presets:
                if re.match(FAMILIES.get(name, f"{re.escape(name)}$"), env_name):
                    return name
            return "none"
        for name in ("none", *self.presets):
            if name.lower() == wanted.lower():
                return name
        raise InputError(str(unknown_name("preset", wanted, ["auto", "none", *self.presets])))

    def values(self, *, preset: str, traits: Sequence[str]) -> Values:
        """The preset overrides the traits' values, which override the algorithm's defaults."""
        values = dict(self.defaults)
        for trait, changes in self.traits.items():
            if trait in traits:
                values |= changes
        return values | self.presets.get(preset, {})
