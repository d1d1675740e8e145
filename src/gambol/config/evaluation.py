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

    episodes: int = option(10, whole(1, 10**6), "episodes to play")
    seed: int = option(0, OPTIONS["seed"].parse, "episode i starts from this seed plus i")
    envs: int | None = option(
        None, automatic(whole(1, 1024)), "copies of the env; if unset, one for a run that had one, and else up to 10"
    )
    real_time: float | None = option(
        None, real(0, MAX_HZ), "step one env at this many Hz; the run's own rate if unset, and 0 for no waiting"
    )
    stochastic: bool = option(False, switch, "sample actions with the noise of training")
    eval_step_limit: int | None = option(None, OPTIONS["eval_step_limit"].parse, OPTIONS["eval_step_limit"].help)
    env_kwargs: dict[str, Any] = option({}, values.keywords, "the env's arguments to change, as KEY=VALUE")
    video: str | None = option(None, optional(values.path), "film into this .mp4, .webm or .gif file")
    video_episodes: int = option(1, whole(1, 10**6), "episodes to film")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Check and parse what a user gave. None stands for an option that was not given."""
        if given.get("video_episodes") is not None and given.get("video") is None:
            raise InputError("video_episodes has no effect without a video")
        DistractorOptions.check(given)
        return parse_group(cls, given)
