"""What each command is for, with examples. `--help` and the manual's reference show these texts."""

import shutil
import textwrap
from dataclasses import dataclass

_MARGIN = 2  # which argparse also leaves free
_LEAST_WIDTH = 40


@dataclass(frozen=True)
class About:
    """The introduction to a command."""

    summary: str  # one line, for the list of commands
    details: str
    examples: tuple[str, ...]

    def description(self) -> str:
        """The text above the options in `--help`. Examples are not wrapped, so that they can be copied."""
        width = max(_LEAST_WIDTH, shutil.get_terminal_size().columns - _MARGIN)
        prose = textwrap.fill(f"{self.summary} {self.details}", width, break_on_hyphens=False)
        examples = textwrap.indent("\n".join(self.examples), "  ")
        return f"{prose}\n\nexamples:\n{examples}"


ABOUT = {
    "gambol": About(
        "Reinforcement learning that explores smoothly.",
        "It trains policies on Gymnasium envs or from demonstrations, and learns world models that plan from a "
        "camera. `gambol COMMAND --help` explains each command.",
        ("gambol train Pendulum-v1 --out runs/first", "gambol eval runs/first --episodes 100"),
    ),
    "gambol train": About(
        "Train a policy on an env, with PPO, A2C, A3C or SAC.",
        "The run's folder gets checkpoints, metrics and a report.html. The defaults below are PPO's. Other "
        "algorithms, presets, images, memory and signals change some of them, and a run's config.json holds the "
        "values that it used.",
        (
            "gambol train Pendulum-v1 --steps 100k --out runs/first",
            "gambol train Pendulum-v1 --algo sac --steps 6k",
            "gambol train robot.py:make_env --preset robot",
            "gambol train Pendulum-v1 --seeds 0 1 2 --sweep noise=white,pink",
        ),
    ),
    "gambol imitate": About(
        "Learn a policy from demonstrations alone (behaviour cloning).",
        "It needs no reward and no env. The policy predicts several actions at once, and is judged on held-out "
        "episodes. `gambol export` takes it, and so does `gambol eval` if you have an env.",
        (
            "gambol imitate data/demos --minutes 2 --out runs/imitated",
            "gambol imitate data/demos --env robot.py:make_env",
        ),
    ),
    "gambol resume": About(
        "Continue a run that was stopped, or train a finished one for longer.",
        "It goes on from the latest checkpoint, and any option that you do not give keeps the run's own value. To "
        "change a hyperparameter, start a new run with --init instead.",
        ("gambol resume runs/first", "gambol resume runs/first --steps 200k"),
    ),
    "gambol eval": About(
        "Measure a trained policy's return, success rate and jitter.",
        "Jitter is the mean squared change of the action in one step, relative to its range. Actions are "
        "deterministic unless you give --stochastic. A world model can stand in for the policy, and then plans its "
        "actions.",
        ("gambol eval runs/first --episodes 100", "gambol eval runs/first --checkpoint best --video best.mp4"),
    ),
    "gambol record": About(
        "Record episodes as a data set.",
        "Given a run, its policy or its world model's planner acts. Given only an env, random noise acts. Each "
        "episode becomes an .npz file of frames, observations, actions and rewards, for `gambol imitate`, "
        "`gambol train --demos` or `gambol world train`.",
        (
            "gambol record Pendulum-v1 --steps 20k --out data/pendulum",
            "gambol record runs/first --episodes 10 --no-frames --out data/demos",
        ),
    ),
    "gambol inspect": About(
        "Show what a data set of episodes holds.",
        "It prints the format, the number of episodes and frames, and the names of the cameras and columns that "
        "other commands can read.",
        ("gambol inspect data/pendulum", "gambol inspect data/pendulum --check --sheet frames.png"),
    ),
    "gambol score": About(
        "Score predicted videos against the true ones.",
        "The score is the motion reward: minus the sum of the errors in the whole frame, in the region that moves, "
        "and in the change from frame to frame. Higher is better, and 0 is perfect.",
        ("gambol score truth.mp4 model_a.mp4 model_b.mp4",),
    ),
    "gambol world": About(
        "Train a world model, and predict or plan with it.",
        "A world model learns from recorded episodes what actions do. `gambol world COMMAND --help` explains each "
        "command.",
        (
            "gambol world train data/pendulum --kind control --out runs/world",
            "gambol world plan runs/world Pendulum-v1 --goal goal.png",
        ),
    ),
    "gambol world train": About(
        "Train a world model on recorded episodes.",
        "It learns to predict what follows from two frames and the next actions. Take --kind control to plan or to "
        "train a policy. The defaults below are those of a video model at the preset tiny; other presets and control "
        "models have their own.",
        (
            "gambol world train data/pendulum --minutes 3 --out runs/video",
            "gambol world train data/pendulum --kind control --out runs/world",
        ),
    ),
    "gambol world tune": About(
        "Fine-tune a video model so that its sampled predictions improve.",
        "It reinforces the predictions that score best on the motion reward, which stresses errors in what moves. "
        "A control model needs no tuning.",
        ("gambol world tune runs/video --minutes 1 --out runs/tuned",),
    ),
    "gambol world eval": About(
        "Measure how well a world model predicts held-out episodes.",
        "Two baselines stand beside it: repeating the last frame, which a useful model must beat, and predicting "
        "with the wrong actions, which shows whether the model uses them.",
        ("gambol world eval runs/world --video predictions.mp4", "gambol world eval runs/world data/other"),
    ),
    "gambol world plan": About(
        "Control an env by planning with a world model.",
        "It tries many action sequences in the model, carries out the start of the best, and plans again (model "
        "predictive control). It heads for --goal or --goal-state, or else for the reward that the model has learnt.",
        ("gambol world plan runs/world Pendulum-v1 --goal goal.png --video plan.mp4",),
    ),
    "gambol world loop": About(
        "Learn to reach goals in an env with a camera, with no data and no reward.",
        "In each round it explores the env, trains a control model on all episodes so far, and practises reaching "
        "scenes that it has seen. The result is a model for `gambol world plan`.",
        ("gambol world loop Pendulum-v1 --stride 2 --minutes 5 --out runs/loop",),
    ),
    "gambol objects": About(
        "Cut moving objects out of videos, and paste them into other scenes.",
        "They serve as distractors: `gambol train --objects` learns to ignore them, and `gambol eval --distractors` "
        "tests that.",
        (
            "gambol objects mine street.mp4 --out cars.objects",
            "gambol objects paste data/pendulum --objects cars.objects --out pasted.mp4",
        ),
    ),
    "gambol objects mine": About(
        "Cut the moving objects out of videos, and save them in a file.",
        "The camera must stand still, unless you give --masks. A picture beside the file shows what was found.",
        ("gambol objects mine street.mp4 --out cars.objects",),
    ),
    "gambol objects paste": About(
        "Write a copy of a video or data set with objects moving across it.",
        "It shows what training with --objects will see, or makes test data with distractors.",
        ("gambol objects paste data/pendulum --objects cars.objects --out pasted.mp4",),
    ),
    "gambol report": About(
        "Compare runs, in a table and on an HTML page.",
        "Runs that differ only in their seed form a group, which gets its interquartile mean and a confidence "
        "interval.",
        ("gambol report runs/white runs/pink --out noises.html",),
    ),
    "gambol export": About(
        "Export a trained policy to ONNX, to run it without gambol or PyTorch.",
        "It prints the graph's inputs and outputs.",
        ("gambol export runs/first --onnx policy.onnx",),
    ),
}
