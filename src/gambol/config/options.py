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

    algo: str = option("ppo", _algorithm, f"the learning algorithm: {', '.join(ALGORITHMS)}")
    steps: int = option(
        300_000, whole(1, MAX_STEPS), "total env steps to train for, such as 100k or 1M, rounded up to whole rollouts"
    )
    seed: int = option(0, whole(0, MAX_SEED), "seed for all random numbers")
    preset: str = option(
        "auto",
        values.text,
        "tuned settings to start from: auto picks them by the env's id, robot suits one real robot, a name such as "
        "Pendulum-v1 or MuJoCo borrows that task's, and none takes the general defaults",
    )
    init: str | None = option(
        None, optional(values.path), "fine-tune: start from the weights of this run's folder or saved policy"
    )
    reset_std: bool = option(
        False,
        switch,
        "with --init, set the policy's standard deviation back to --init-std, to explore again",
        needs="init",
    )
    device: str = option("cpu", values.device, "where the networks run: cpu, cuda, cuda:N or mps")
    threads: int = option(
        1, whole(1, 1024), "CPU threads for the networks; more than one helps only with large networks or batches"
    )
    backend: str = option(
        "auto",
        choice("auto", "compiled", "torch"),
        "compiled runs fast numba kernels, torch runs plain PyTorch, and auto takes compiled where it can",
    )


@dataclass(frozen=True)
class EnvOptions:
    """Envs"""

    envs: int = option(
        8, whole(1, 65_536), "number of copies of the env that collect steps; with --workers, the number in each worker"
    )
    env_kwargs: dict[str, Any] = option(
        {}, values.keywords, "keyword arguments for the env's constructor, such as g=9.81"
    )
    wrappers: tuple[str, ...] = option(
        (),
        values.names,
        "wrappers to put around the env, innermost first: each is a name in gymnasium.wrappers or FILE.py:NAME, "
        "followed by :KEY=VALUE,... if it takes arguments",
    )
    pixels: bool = option(False, switch, "learn from the env's rendered frames in place of its observation")
    image_size: int = option(
        64, whole(7, 1024), "with --pixels, resize frames to a square of this many pixels a side", needs="pixels"
    )
    frame_stack: int | None = option(
        None,
        automatic(whole(1, 64)),
        "number of consecutive observations that the policy sees at once (default: 3 with --pixels, 4 for Atari, "
        "otherwise 1)",
    )
    preprocess: bool = option(True, switch, "apply the usual preprocessing to Atari and MiniGrid envs")
    model_view: str | None = option(
        None,
        optional(values.text),
        "the cameras and state of a real env that the policy sees; training inside a world model sets this, and you "
        "need not",
    )
    vector: str = option(
        "auto",
        choice("auto", "sync", "subprocess", "native"),
        "how the env's copies are stepped: sync in this process, subprocess in other processes, native by the env's "
        "own vector version; auto is sync, but splits known simulators over two cores if that is faster",
    )
    env_processes: int | None = option(
        None,
        automatic(whole(1, 1024)),
        "with --vector subprocess, the number of processes that step the envs (default: one per core)",
        needs="subprocess",
    )
    replay_cap: int = option(
        10_000,
        whole(0, 10**7),
        "resume restores an unfinished episode by sending its actions to the env again, if it has at most this many "
        "steps; 0 never does, and is the default for a single env that may be a real robot",
    )
    real_time: float | None = option(
        None,
        optional(real(0.01, MAX_HZ)),
        "for SAC with one env: act at this fixed rate in Hz, while a second thread learns",
        needs="off_policy",
    )


@dataclass(frozen=True)
class WorkerOptions:
    """Workers"""

    workers: int = option(
        0,
        whole(0, 4096),
        "number of Ray worker processes that step the envs; 0 steps them without Ray, and a3c takes 2 by default",
    )
    address: str | None = option(
        None,
        optional(values.address),
        "the Ray cluster to join, as HOST:PORT or auto (default: start a private Ray on this machine)",
        needs="workers",
    )
    max_staleness: int | None = option(
        None,
        optional(whole(0, 10**9)),
        "drop a worker's gradient if its weights are more than this many updates old (default: keep all)",
        needs="asynchronous",
    )
    worker_timeout: float | None = option(
        None,
        automatic(real(0, 1e7, above=True)),
        "replace a worker that has not answered for this many seconds (default: ten times the slowest answer so far, "
        "and at least 60)",
        needs="workers",
    )
    max_restarts: int = option(
        3,
        whole(0, 10**9),
        "stop the run once a failing worker has been replaced this many times in a row",
        needs="workers",
    )


@dataclass(frozen=True)
class ExploreOptions:
    """Exploration"""

    noise: str = option(
        "WHITE",
        values.spec,
        "the exploration noise: white is independent at each step, as in most libraries, while pink, COLOR_0.5 "
        "(between those two) and PERLIN_0.1 are correlated in time, and so smoother",
    )
    prior: str | None = option(
        None,
        optional(values.spec),
        "turn on the action prior, a Gaussian process that keeps each action close to where the last ones were "
        "heading, and name its kernel, such as RBF_1 or SE_0.25_1 (default: none)",
    )
    window: int = option(
        64, whole(1, 1024), "number of past actions from which the prior predicts the next", needs="prior"
    )
    cond_noise: float = option(
        0.0,
        real(0, 1e3),
        "standard deviation of the noise that the prior assumes on past actions; raise it if a very smooth kernel is "
        "refused",
        needs="prior",
    )
    ratio: str = option(
        "rho",
        choice("rho", "pi"),
        "which likelihood of an action PPO and A2C learn from: rho includes the prior, and pi is the policy's alone",
        needs="prior",
    )
    std: str = option(
        "DIAG",
        choice(*STD_HEADS),
        "how the policy's standard deviation is learnt: SCALAR (one number), DIAG (one per action dimension) or FULL "
        "(a covariance); CONT_SCALAR, CONT_DIAG, CONT_FULL and CONT_HYBRID also depend on the state",
        needs="continuous",
    )
    init_std: float = option(
        1.0,
        real(0, 1e3, above=True),
        "the policy's initial standard deviation σ, for actions scaled to [-1, 1]",
        needs="continuous",
    )
    min_std: float = option(
        1e-6, real(0, 1e3), "the lowest value that the policy's standard deviation σ can fall to", needs="continuous"
    )
    std_map: str = option(
        "softplus",
        choice("softplus", "exp", "abs", "relu"),
        "the function that keeps the standard deviation positive: softplus, exp, abs or relu",
        needs="continuous",
    )
    f_sigma: float = option(
        1.0,
        real(0, 1e3, above=True),
        "multiply the standard deviation of every sampled action by this factor",
        needs="continuous",
    )
    msqrt_induces_full: bool = option(
        False,
        switch,
        "with a full covariance, shape the noise by its symmetric square root in place of its Cholesky factor",
        needs="full",
    )


@dataclass(frozen=True)
class ControlOptions:
    """Actions"""

    max_action_change: float | None = option(
        None,
        optional(real(0, 1, above=True)),
        "hard limit on how far an action may change in one step, as a fraction of each dimension's range (default: "
        "no limit)",
        needs="continuous",
    )
    action_history: int = option(
        0,
        whole(0, 1024),
        "number of past actions that the policy also observes; set it to cover the env's latency, in steps",
    )
    action_repeat: int = option(1, whole(1, 1000), "hold each action for this many env steps (frame skip)")
    action_masks: bool = option(
        True,
        switch,
        "keep to the legal actions that the env gives by action_masks() or info['action_mask']",
        needs="discrete",
    )
    break_loops: bool = option(
        False,
        switch,
        "in deterministic play, let the choices take turns where an episode comes back to an observation; usually on "
        "with curiosity, rnd and e3b",
        needs="discrete",
    )


@dataclass(frozen=True)
class NetOptions:
    """Networks"""

    hidden: tuple[int, ...] = option(
        (64, 64),
        values.widths,
        "widths of the hidden layers of the actor and of the critic; for SAC, of the actor alone",
    )
    activation: str = option(
        "tanh", choice("tanh", "relu", "elu"), "activation function of the hidden layers: tanh, relu or elu"
    )
    ortho_init: bool = option(True, switch, "initialise the weights orthogonally")
    normalize_obs: bool = option(
        True, switch, "standardise observations by their running mean and variance, like VecNormalize"
    )
    cnn: bool = option(True, switch, "encode image observations with a convolutional network", needs="images")
    image_features: int = option(
        256,
        whole(1, 8192),
        "number of features that the convolutional network makes of each camera's image",
        needs="cnn",
    )
    memory: str | None = option(
        None,
        optional(choice("lstm", "gru")),
        "give the policy a recurrent layer, for an env that is only partly observed: lstm or gru (default: none)",
    )
    memory_size: int = option(64, whole(1, 4096), "number of units in the recurrent layer", needs="memory")
    invariance: float = option(
        0.1,
        real(0),
        "with --objects, weight of the loss that makes the encoder give the same features with and without pasted "
        "objects",
        needs="objects",
    )
    encoder: str | None = option(
        None,
        optional(values.text),
        "your own torch module that turns observations into features, as FILE.py:NAME[:KEY=VALUE,...]",
    )


@dataclass(frozen=True)
class RewardOptions:
    """Reward signals"""

    signals: tuple[str, ...] = option(
        (),
        signal_specs,
        "rewards to add to the env's own: curiosity, rnd or e3b to explore when it is sparse, gail to imitate, or "
        "FILE.py:CLASS; settings follow a colon, as in curiosity:strength=0.5",
    )
    fade_signals: bool = option(
        False,
        switch,
        "scale the signals down as more episodes succeed; usually on with curiosity, rnd and e3b, and "
        "--no-fade-signals turns it off",
        needs="signals",
    )
    first_visits: bool = option(
        False,
        switch,
        "pay the signals only the first time that an episode sees an observation; usually on with curiosity, rnd and "
        "e3b if actions are discrete, and --no-first-visits turns it off",
        needs="signals",
    )


@dataclass(frozen=True)
class LearnOptions:
    """Learning"""

    n_steps: int = option(
        256, whole(1, 10**7), "length of a rollout: the actions that each env takes between two rounds of updates"
    )
    learning_rate: float = option(3e-4, real(0, 1), "learning rate of the Adam optimiser")
    lr_schedule: str = option(
        "constant",
        choice("constant", "linear"),
        "how the learning rate changes over the run: constant, or linear, which falls to 0 (for SAC, to "
        "--learning-rate-floor)",
    )
    gamma: float = option(0.99, real(0, 1), "discount factor for future rewards")
    normalize_reward: bool = option(
        True, switch, "divide rewards by the running standard deviation of the return, like VecNormalize"
    )
    clip_reward: float | None = option(
        None,
        optional(real(0, above=True)),
        "clip the env's reward to plus or minus this value for learning; reported returns are not clipped (default: "
        "no clipping)",
    )
    action_rate_penalty: float = option(
        0.0,
        real(0),
        "weight of a penalty on the reward for jitter, which is the squared change of the action relative to its range",
        needs="continuous",
    )


@dataclass(frozen=True)
class WatchOptions:
    """Evaluation, checkpoints and logs"""

    eval_every: int | None = option(
        None,
        automatic(whole(0, MAX_STEPS)),
        "env steps between evaluations, or 0 for none (default: a tenth of the run, or more if evaluating is costly)",
    )
    eval_episodes: int = option(10, whole(1, 10**6), "number of episodes in each evaluation during training")
    final_episodes: int = option(
        20,
        whole(0, 10**6),
        "number of episodes to play at the end of the run without noise, and then again with it; 0 skips both",
    )
    eval_step_limit: int | None = option(
        None,
        automatic(whole(1, MAX_STEPS)),
        "cut an evaluation episode off after this many steps (default: 5000, or the env's own time limit if that is "
        "longer)",
    )
    checkpoint_every: int | None = option(
        None,
        automatic(whole(1, MAX_STEPS)),
        "env steps between checkpoints (default: each tenth of the run, and each minute, or every 10 seconds for SAC)",
    )
    log_every: int = option(1000, whole(1, MAX_STEPS), "write a row of metrics at most once in this many env steps")
    log_info: tuple[str, ...] = option(
        (), values.names, "keys of the env's info dict whose values to log with the metrics"
    )
    tracker: str | None = option(
        None,
        optional(choice("wandb", "mlflow", "trackio")),
        "also send the metrics to an experiment tracker: wandb, mlflow or trackio",
    )
    tracker_project: str | None = option(
        None,
        automatic(values.text),
        "the tracker's project or experiment name (default: the tracker's own setting, or else gambol)",
        needs="tracker",
    )


@dataclass(frozen=True)
class LaunchOptions:
    """Output folder and sweeps"""

    out: str | None = option(
        None,
        optional(values.output_path),
        "folder for the run's checkpoints, metrics and report (default: a new one under runs/)",
    )
    seeds: tuple[str, ...] = option((), values.words, "train one run for each of these seeds")
    sweep: tuple[str, ...] = option(
        (),
        values.axes,
        "train one run for each combination of these options' values, as in noise=white,pink lr=1e-3,3e-4",
    )
    jobs: int | None = option(
        None, automatic(whole(1, 4096)), "number of a sweep's runs that train at the same time (default: one per core)"
    )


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
