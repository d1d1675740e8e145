"""The options of `gambol eval`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from gambol.config import values
from gambol.config.declare import option
from gambol.config.objects import DistractorOptions
from gambol.config.options import MAX_HZ, OPTIONS
from gambol.config.resolve import parse_group
from gambol.config.values import automatic, optional, real, switch, whole
from gambol.errors import InputError


@dataclass(frozen=True)
class EvalOptions(DistractorOptions):
    """Evaluation"""

    episodes: int = option(10, whole(1, 10**6), "number of episodes to play")
    seed: int = option(0, OPTIONS["seed"].parse, "seed of the first episode; each later one takes the next number")
    envs: int | None = option(
        None,
        automatic(whole(1, 1024)),
        "number of copies of the env to play in (default: 1 if the run was trained with one, otherwise up to 10)",
    )
    real_time: float | None = option(
        None,
        real(0, MAX_HZ),
        "step one env at this rate in Hz, or 0 for as fast as possible (default: the rate of training)",
    )
    stochastic: bool = option(
        False, switch, "sample actions with the exploration noise of training, in place of acting deterministically"
    )
    eval_step_limit: int | None = option(None, OPTIONS["eval_step_limit"].parse, OPTIONS["eval_step_limit"].help)
    env_kwargs: dict[str, Any] = option(
        {}, values.keywords, "keyword arguments for the env's constructor, which override those of training"
    )
    video: str | None = option(
        None, optional(values.path), "write a video of the first episodes to this .mp4, .webm or .gif file"
    )
    video_episodes: int = option(1, whole(1, 10**6), "number of episodes in the video")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Check and parse what a user gave. None stands for an option that was not given."""
        if given.get("video_episodes") is not None and given.get("video") is None:
            raise InputError("video_episodes has no effect without a video")
        DistractorOptions.check(given)
        return parse_group(cls, given)
