"""The choice between the compiled kernels and the plain torch path that is their oracle."""

from typing import NamedTuple

from gambol.errors import InputError
from gambol.policy.network import Policy


class Backend(NamedTuple):
    """The path that a run takes, and why."""

    name: str  # "compiled" or "torch"
    reason: str

    @property
    def is_compiled(self) -> bool:
        return self.name == "compiled"


def why_not_compiled(policy: Policy, *, covers_trunk: bool = False) -> str | None:
    """What keeps the kernels from running this policy, or None if they can. Not all cover cameras and a memory."""
    if policy.device.type != "cpu":
        return f"the kernels run on the CPU, and the device is {policy.device.type}"
    if policy.net.encoder is not None:
        return "the kernels cover gambol's own layers, and this policy has an encoder of its own"
    if policy.trunk is not None and not covers_trunk:
        return f"the kernels cover MLPs, and this policy has {'convolutions' if policy.cameras else 'a memory'}"
    if policy.std is not None and policy.std.full:
        return f"the kernels cover diagonal Gaussians, and the std head is {policy.std.kind}"
    return None


def choose_backend(wanted: str, *, obstacle: str | None) -> Backend:
    """Follow `--backend`, given the `obstacle` to the compiled path, if there is one."""
    if obstacle is not None:
        if wanted == "compiled":
            raise InputError(f"--backend compiled cannot apply: {obstacle}")
        return Backend("torch", obstacle)
    if wanted == "torch":
        return Backend("torch", "as --backend asks")
    return Backend("compiled", "the kernels cover this policy; --backend torch takes the reference path")
