"""Running Ray and torchrun where no packet can leave."""

import functools
import os
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent
# An interface that leads nowhere, so that a server which takes the machine's outer address gives itself away.
_SET_UP = (
    "ip link set lo up && ip link add outer type veth peer name nowhere && ip address add 192.0.2.1/24 dev outer && "
    'ip link set outer up && ip link set nowhere up && ip route add default via 192.0.2.2 && exec "$@"'
)


@functools.cache
def prefix():
    """What puts a command into a network namespace of its own. Empty where none is allowed, which leaves loopback."""
    for flags in (["--net"], ["--net", "--map-root-user"]):
        words = ["unshare", *flags, "sh", "-c", _SET_UP, "sh"]
        try:
            if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
                return words
        except FileNotFoundError:
            break
    return []


def start(*arguments, **settings):
    """Python, isolated."""
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")])),
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    program = [*prefix(), sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=variables, **settings
    )


def finish(process, seconds=600):
    try:
        return (*process.communicate(timeout=seconds), process.returncode)
    finally:
        process.kill()


def run(*arguments):
    """Its output, once it has succeeded."""
    output, errors, status = finish(start(*arguments))
    assert status == 0, output + errors
    return output
