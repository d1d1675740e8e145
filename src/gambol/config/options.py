"""Every training option, once. Flags, config files, keywords and config.json all derive from these classes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from gambol.config import values
from gambol.config.algorithm_spec import AlgorithmSpec
from gambol.config.algorithms import ALGORITHMS
from gambol.config.declare import Option, option, options_of
from gambol.config.objects import ObjectOptions
from gambol.config.signals import added
from gambol.config.signals import signals as signal_specs
from gambol.config.values import automatic, choice, optional, real, switch, whole
from gambol.errors import InputError

MAX_STEPS = 10**12
MAX_SEED = 2**63 - 1
MAX_HZ = 10_000
STD_HEADS = ("SCALAR", "DIAG", "FULL", "CONT_SCALAR", "CONT_DIAG", "CONT_FULL", "CONT_HYBRID")


def _algorithm(value: Any) -> str:
    """Parse an algorithm's name against the table as it is now, since one may be registered late."""
    return str(choice(*ALGORITHMS)(value))


@dataclass(frozen=True)
class RunOptions:
    """The run"""

    algo: str = option("ppo", _algorithm, f"the algorithm: {', '.join(ALGORITHMS)}")
    steps: int = option(300_000, whole(1, MAX_STEPS), "env steps in all, rounded up to whole rollouts")
    seed: int = option(0, whole(0, MAX_SEED), "seed of every random draw")
    preset: str = option("auto", values.text, "robot, a task whose tuned settings to take, auto, or none")
    init: str | None = option(None, optional(values.path), "a run or saved policy whose weights to start from")
    reset_std: bool = option(False, switch, "with --init, start σ again from --init-std", needs="init")
    device: str = option("cpu", values.device, "cpu, cuda, cuda:N or mps")
    threads: int = option(1, whole(1, 1024), "threads for matrix products")
    backend: str = option("auto", choice("auto", "compiled", "torch"), "auto, compiled or torch")


@dataclass(frozen=True)
class EnvOptions:
    """Envs"""

    envs: int = option(8, whole(1, 65_536), "copies of the env; with workers, in each")
    env_kwargs: dict[str, Any] = option({}, values.keywords, "the env's arguments, as KEY=VALUE")
    wrappers: tuple[str, ...] = option((), values.names, "wrappers, innermost first, as NAME[:KEY=VALUE,...]")
    pixels: bool = option(False, switch, "observe the env's rendered frames, and nothing else")
    image_size: int = option(64, whole(7, 1024), "side of the square that frames are resized to", needs="pixels")
    frame_stack: int | None = option(
        None, automatic(whole(1, 64)), "observations seen at once; if unset 3 with --pixels, 4 for Atari, and else 1"
    )
    preprocess: bool = option(True, switch, "give Atari and MiniGrid envs their usual preprocessing")
    model_view: str | None = option(
        None, optional(values.text), "set by training inside a world model: what the policy is shown of a real env"
    )
    vector: str = option(
        "auto", choice("auto", "sync", "subprocess", "native"), "where envs step: auto, sync, subprocess or native"
    )
    env_processes: int | None = option(
        None, automatic(whole(1, 1024)), "processes that share the envs; one per core if unset", needs="subprocess"
    )
    replay_cap: int = option(
        10_000, whole(0, 10**7), "longest episode that resume replays; 0, for none, with one env that may be a robot"
    )
    real_time: float | None = option(
        None, optional(real(0.01, MAX_HZ)), "step one env at this many Hz, and learn beside it", needs="off_policy"
    )


@dataclass(frozen=True)
class WorkerOptions:
    """Workers"""

    workers: int = option(0, whole(0, 4096), "Ray actors that step the envs; 2 for a3c if unset")
    address: str | None = option(
        None,
        optional(values.address),
        "a Ray cluster to join, as HOST:PORT or auto; a private Ray if unset",
        needs="workers",
    )
    max_staleness: int | None = option(
        None, optional(whole(0, 10**9)), "drop a gradient that is more updates old than this", needs="asynchronous"
    )
    worker_timeout: float | None = option(
        None,
        automatic(real(0, 1e7, above=True)),
        "seconds of silence after which a worker is replaced",
        needs="workers",
    )
    max_restarts: int = option(3, whole(0, 10**9), "times in a row that a failing worker is replaced", needs="workers")


@dataclass(frozen=True)
class ExploreOptions:
    """Exploration"""

    noise: str = option("WHITE", values.spec, "exploration noise, such as white, pink, COLOR_0.5 or PERLIN_0.1")
    prior: str | None = option(None, optional(values.spec), "kernel of the action prior, such as RBF_1, or none")
    window: int = option(64, whole(1, 1024), "past actions that the prior sees", needs="prior")
    cond_noise: float = option(0.0, real(0, 1e3), "noise that the prior assumes on past actions", needs="prior")
    ratio: str = option(
        "rho", choice("rho", "pi"), "likelihood to learn from: rho (with the prior) or pi", needs="prior"
    )
    std: str = option("DIAG", choice(*STD_HEADS), f"std head: {', '.join(STD_HEADS)}", needs="continuous")
    init_std: float = option(1.0, real(0, 1e3, above=True), "first σ, on actions scaled to [-1, 1]", needs="continuous")
    min_std: float = option(1e-6, real(0, 1e3), "floor under σ", needs="continuous")
    std_map: str = option(
        "softplus",
        choice("softplus", "exp", "abs", "relu"),
        "keeps σ positive: softplus, exp, abs or relu",
        needs="continuous",
    )
    f_sigma: float = option(1.0, real(0, 1e3, above=True), "factor on the noise in each action", needs="continuous")
    msqrt_induces_full: bool = option(
        False, switch, "shape noise by Σ's symmetric root, not its Cholesky", needs="full"
    )


@dataclass(frozen=True)
class ControlOptions:
    """Actions"""

    max_action_change: float | None = option(
        None,
        optional(real(0, 1, above=True)),
        "hard limit on an action's change in a step, as a share of each dimension's range, or none",
        needs="continuous",
    )
    action_history: int = option(0, whole(0, 1024), "last actions that the policy sees, for an env with latency")
    action_repeat: int = option(1, whole(1, 1000), "env steps for which each action is held")
    action_masks: bool = option(
        True, switch, "follow the env's action_masks() or info['action_mask'], if it has one", needs="discrete"
    )


@dataclass(frozen=True)
class NetOptions:
    """Networks"""

    hidden: tuple[int, ...] = option((64, 64), values.widths, "layer widths of the actor and of the critic")
    activation: str = option("tanh", choice("tanh", "relu", "elu"), "tanh, relu or elu")
    ortho_init: bool = option(True, switch, "start from orthogonal weights")
    normalize_obs: bool = option(True, switch, "standardise observations by running moments")
    cnn: bool = option(True, switch, "read images with convolutions", needs="images")
    image_features: int = option(256, whole(1, 8192), "width of each camera's encoding", needs="cnn")
    memory: str | None = option(None, optional(choice("lstm", "gru")), "a recurrent layer: lstm, gru or none")
    memory_size: int = option(64, whole(1, 4096), "its width", needs="memory")
    invariance: float = option(
        1.0, real(0), "weight of encoding frames with pasted objects as the clean ones", needs="objects"
    )
    encoder: str | None = option(
        None, optional(values.text), "your own torch module that encodes observations, as FILE.py:NAME[:KEY=VALUE,...]"
    )


@dataclass(frozen=True)
class RewardOptions:
    """Reward signals"""

    signals: tuple[str, ...] = option(
        (), signal_specs, "beside the env's reward: curiosity, rnd, e3b, gail or FILE.py:CLASS, with [:KEY=VALUE,...]"
    )
    fade_signals: bool = option(False, switch, "weaken the signals as episodes succeed", needs="signals")
    first_visits: bool = option(
        False, switch, "pay signals only for observations that are new to the episode", needs="signals"
    )


@dataclass(frozen=True)
class LearnOptions:
    """Learning"""

    n_steps: int = option(256, whole(1, 10**7), "actions of each env between updates")
    learning_rate: float = option(3e-4, real(0, 1), "Adam's step size")
    lr_schedule: str = option("constant", choice("constant", "linear"), "constant, or linear down to 0")
    gamma: float = option(0.99, real(0, 1), "discount")
    normalize_reward: bool = option(True, switch, "scale rewards by the running spread of returns")
    clip_reward: float | None = option(None, optional(real(0, above=True)), "bound on the env's reward, in learning")
    action_rate_penalty: float = option(0.0, real(0), "reward lost per unit of a step's jitter", needs="continuous")


@dataclass(frozen=True)
class WatchOptions:
    """Evaluation, checkpoints and logs"""

    eval_every: int | None = option(
        None, automatic(whole(0, MAX_STEPS)), "steps between evaluations; 0 for none; by the run's length if unset"
    )
    eval_episodes: int = option(10, whole(1, 10**6), "episodes of each periodic evaluation")
    final_episodes: int = option(20, whole(0, 10**6), "episodes of each closing evaluation; 0 for none")
    eval_step_limit: int | None = option(
        None, automatic(whole(1, MAX_STEPS)), "cuts an evaluation episode; 5000 or the env's longer limit if unset"
    )
    checkpoint_every: int | None = option(
        None,
        automatic(whole(1, MAX_STEPS)),
        "steps between checkpoints; each tenth of the run and each minute if unset",
    )
    log_every: int = option(1000, whole(1, MAX_STEPS), "least steps between rows of metrics")
    log_info: tuple[str, ...] = option((), values.names, "keys of the env's info whose numbers go into the metrics")
    tracker: str | None = option(
        None, optional(choice("wandb", "mlflow", "trackio")), "also log to wandb, mlflow or trackio"
    )
    tracker_project: str | None = option(
        None, automatic(values.text), "its project or experiment; its own setting, or gambol, if unset", needs="tracker"
    )


@dataclass(frozen=True)
class LaunchOptions:
    """Where runs go, and how many"""

    out: str | None = option(None, optional(values.output_path), "the run's folder; a new one under runs/ if unset")
    seeds: tuple[str, ...] = option((), values.words, "one run for each")
    sweep: tuple[str, ...] = option((), values.axes, "one run for each combination")
    jobs: int | None = option(None, automatic(whole(1, 4096)), "runs of a sweep at a time; one per core if unset")


@dataclass(frozen=True)
class Config:
    """All options of a training run, resolved."""

    run: RunOptions
    env: EnvOptions
    workers: WorkerOptions
    explore: ExploreOptions
    control: ControlOptions
    net: NetOptions
    rewards: RewardOptions
    objects: ObjectOptions
    learn: LearnOptions
    algorithm: Any  # the algorithm's own options, of the dataclass that its spec names
    watch: WatchOptions

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any]) -> Self:
        """Group values that are already parsed. Absent ones take defaults, and other algorithms' are dropped."""
        spec = ALGORITHMS[flat.get("algo", OPTIONS["algo"].default)]
        groups = {}
        for name, group in (GROUPS | {"algorithm": spec.options}).items():
            groups[name] = group(**{entry.name: flat[entry.name] for entry in fields(group) if entry.name in flat})
        return cls(**groups)

    @property
    def spec(self) -> AlgorithmSpec:
        return ALGORITHMS[self.run.algo]

    @property
    def value_heads(self) -> int:
        """One for the env's reward, and one for each signal."""
        return 1 + len(added(self.rewards.signals))

    @property
    def all_envs(self) -> int:
        """The envs of all workers together."""
        return self.env.envs * max(1, self.workers.workers)

    def groups(self) -> list[Any]:
        """The groups of options, each a dataclass whose docstring is its title."""
        return [getattr(self, entry.name) for entry in fields(self)]

    def flat(self) -> dict[str, Any]:
        """Every option by its flag's name."""
        return {name: value for group in self.groups() for name, value in vars(group).items()}

    def to_json(self) -> dict[str, Any]:
        flat = {name: list(value) if isinstance(value, tuple) else value for name, value in self.flat().items()}
        return values.to_json(flat)

    def replace(self, **changes: Any) -> Self:
        return self.from_flat(self.flat() | changes)


GROUPS: dict[str, Any] = {entry.name: entry.type for entry in fields(Config) if entry.name != "algorithm"}
_SHARED = {name: option for group in GROUPS.values() for name, option in options_of(group).items()}
OPTIONS = dict(_SHARED)  # with those of every algorithm, which `register_algorithm` adds
LAUNCH = options_of(LaunchOptions)  # flags and keys of a config file too, but no part of a run's config


def register_algorithm(name: str, spec: AlgorithmSpec) -> None:
    """Make `algo=name` and the algorithm's own options known in this process."""
    own = options_of(spec.options)
    if taken := own.keys() & (_SHARED | LAUNCH).keys():
        raise InputError(f"{name} declares options that every run has already: {', '.join(sorted(taken))}")
    ALGORITHMS[name] = spec
    for key, declared in own.items():
        OPTIONS.setdefault(key, declared)


for _name, _spec in ALGORITHMS.items():
    register_algorithm(_name, _spec)


def belongs_to(name: str, algo: str) -> bool:
    """Whether an option is one that this algorithm can take."""
    spec = ALGORITHMS[algo]
    if name in _SHARED:
        return name not in spec.refused and (_SHARED[name].needs != "asynchronous" or spec.is_asynchronous)
    return name in options_of(spec.options)


def algorithms_of(name: str) -> str:
    """The algorithms that can take an option, in words: "ppo", or "a2c and a3c"."""
    *others, last = (algo for algo in ALGORITHMS if belongs_to(name, algo))
    return f"{', '.join(others)} and {last}" if others else last


def train_sections() -> dict[str, dict[str, Option]]:
    """Every training option once, under the titles that `--help` shows."""
    sections = {group.__doc__: options_of(group) for group in GROUPS.values()}
    last_title, last = sections.popitem()  # the algorithms' own options go before it
    for name, declared in OPTIONS.items():
        if name not in _SHARED:
            sections.setdefault(f"Only for {algorithms_of(name)}", {})[name] = declared
    return sections | {last_title: last}


# What a resumed run may change: its length, where it runs, how it is watched, and how its code is reached.
CHANGEABLE = (
    *("steps", "device", "threads", "backend", "env_kwargs", "wrappers", "signals", "encoder", "replay_cap"),
    *("address", "max_staleness", "worker_timeout", "max_restarts"),
    *("eval_every", "final_episodes", "eval_step_limit", "checkpoint_every", "log_every"),
    *("log_info", "tracker", "tracker_project"),
)

# Other libraries' names for the same options.
ALIASES = {
    "lr": "learning_rate",
    "total_timesteps": "steps",  # Stable-Baselines3 and its Zoo
    "n_timesteps": "steps",
    "n_envs": "envs",
    "num_envs": "envs",  # Gymnasium and CleanRL
    "lambda": "gae_lambda",  # RLlib
    "lambda_": "gae_lambda",
    "num_workers": "workers",
    "num_rollout_workers": "workers",
    "num_envs_per_worker": "envs",
    "vf_loss_coeff": "vf_coef",
    "entropy_coeff": "ent_coef",
    "grad_clip": "max_grad_norm",
    "rollout_fragment_length": "n_steps",
}
