"""gambol in a process of its own that need not import torch again, which takes most of a short command's time.

Each command is forked from one server that has only imported. `helpers.command` starts a new interpreter instead.
"""

import multiprocessing
import os
import sys
import tempfile
from contextlib import contextmanager
from subprocess import CompletedProcess

from gambol.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["gambol.api", "gambol.cli", "gambol.report.page", "numba", "scipy.linalg"])
_STDOUT = 1
_STDERR = 2


@contextmanager
def started(*arguments, outputs=None):
    """A `multiprocessing.Process` that runs the command. `outputs` maps descriptors to the paths that get them."""
    process = _CONTEXT.Process(target=_run, args=(list(map(str, arguments)), dict(os.environ), outputs or {}))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def command(*arguments):
    """Run it to its end, as `subprocess.run` does."""
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        with started(*arguments, outputs={_STDOUT: stdout.name, _STDERR: stderr.name}) as process:
            process.join(timeout=300)
        return CompletedProcess(arguments, process.exitcode, stdout.read(), stderr.read())


def _run(arguments, variables, outputs):
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, path in outputs.items():
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.exit(main(arguments))
