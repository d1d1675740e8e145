"""One run of a sweep, as a `gambol resume` in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gambol.errors import ERROR, NOTICE
from gambol.runs.stopping import PARENT_PIPE_VARIABLE
from gambol.storage import writing

_LOG = "log.txt"


class MemberProcess:
    """Starts the run in the folder `path`, whose log.txt gets all that it prints.

    The run stops and saves when its standard input closes. That happens in `stop`, and also if this process dies.
    """

    def __init__(self, path: Path, flags: Sequence[str], variables: Mapping[str, str]) -> None:
        self._path = path
        self._log_path = path / _LOG
        self._log_text = ""  # the whole lines that this process has printed
        self._partial_line = b""
        command = [sys.executable, "-P", "-m", "gambol", "resume", "--json", *flags, "--", str(path)]
        environment = {**os.environ, **variables, PARENT_PIPE_VARIABLE: "1", "PYTHONIOENCODING": "utf-8"}
        with writing(self._log_path), self._log_path.open("ab") as log_file:
            self._log = self._log_path.open("rb")
            self._log.seek(0, os.SEEK_END)
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                env=environment,
                # Ctrl-C reaches the run once, from the sweep. POSIX heeds the first, and Windows the second.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def new_notices(self) -> list[str]:
        """The notices that the run has given since the last call."""
        whole_lines, newline, self._partial_line = (self._partial_line + self._log.read()).rpartition(b"\n")
        text = (whole_lines + newline).decode(errors="replace")
        self._log_text += text
        return [line.removeprefix(NOTICE) for line in text.splitlines() if line.startswith(NOTICE)]

    def stop(self) -> None:
        """Ask the run to save and end, without waiting for it."""
        assert self._process.stdin is not None
        self._process.stdin.close()

    def result(self) -> dict[str, Any]:
        """Wait for the run to end, and return its results or its `error`."""
        assert self._process.stdout is not None
        with self._process, self._log:  # leaving closes the pipes
            output = self._process.stdout.read()
            status = self._process.wait()
            self.new_notices()
        if status == 0:
            return dict(json.loads(output))
        messages = [line.removeprefix(ERROR) for line in self._log_text.splitlines() if line.startswith(ERROR)]
        cause = messages[-1] if messages and status > 0 else f"exit status {status}"
        return {"run": str(self._path), "error": f"{cause} (see {self._log_path})"}
