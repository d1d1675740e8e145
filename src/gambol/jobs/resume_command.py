"""What a stopped run tells its user to type, where the only code that it names is an env and its wrappers."""

from collections.abc import Sequence

from gambol.envs.source import PYTHON
from gambol.envs.stored import naming_flags
from gambol.runs.folder import RunFolder


def resume_command(env: str, wrappers: Sequence[str], folder: RunFolder) -> str:
    """`env` is the env's stored name, which is empty for a run without one."""
    if env.startswith(PYTHON):
        return f"gambol.resume({str(folder.path)!r}, env=...)"
    return folder.resume_command(*(naming_flags(env, wrappers) if env else ()))
