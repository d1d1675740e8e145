"""The options that decide how much memory each command needs, to be named when memory runs out."""

from typing import Any

from gambol.errors import explain_out_of_memory

_FRAMES = "Lower --size, so that the frames are smaller."
_MODEL = "This model is too large for the memory that is free."
ADVICE = {
    "train": (
        "Lower --envs, --n-steps, --batch-size, --buffer-size, --hidden, --image-size, or a signal's encoding_size."
    ),
    "resume": (
        "The run needs more than is free, and a resumed run keeps its sizes. Free some, choose another --device, "
        "or start a smaller run from this one with --init."
    ),
    "imitate": "Lower --batch-size, --size, --chunk or --width.",
    "eval": "Lower --video-episodes or --eval-step-limit, or choose another --device.",
    "record": "Lower --size or --steps.",
    "inspect": _FRAMES,
    "score": _FRAMES,
    "world train": (
        "Lower --batch-size or --tokenizer-batch (--accumulate makes up for both), --size or --horizon, "
        "or choose a smaller --preset."
    ),
    "world tune": "Lower --group or --batch-size.",
    "world loop": "Lower --size, --batch-size or --tokenizer-batch.",
    "world eval": "Lower --search or --clips.",
    "world plan": "Lower --population or --horizon.",
    "objects mine": "Lower --size or --capacity.",
    "objects paste": "Lower --size or --count.",
    "report": "Compare fewer runs at a time.",
    "export": _MODEL,
    "load": _MODEL,
}


def memory_advice(command: str) -> Any:
    """A context manager, or a decorator, that names this command's options if memory runs out within it."""
    return explain_out_of_memory(ADVICE[command])
