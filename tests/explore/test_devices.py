"""Operations that Apple's GPUs lack must not be sent there. Fake tensors carry a device without needing one."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from gambol.explore import SmoothGaussian, choose, matrix_sqrt

MISSING = {"linalg_eigh", "linalg_solve", "linalg_slogdet", "special_log_ndtr", "double"}


class Devices(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in MISSING:
            self.seen.add(args[0].device.type)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "compute",
    [
        lambda mean, root: matrix_sqrt(root),
        lambda mean, root: SmoothGaussian(mean, root, msqrt_induces_full=True).sample(mean),
        lambda mean, root: SmoothGaussian(mean, root).log_prob(mean),
        lambda mean, root: choose(mean, mean),
    ],
)
def test_what_mps_lacks_runs_on_the_cpu_and_comes_back(compute):
    with FakeTensorMode(), Devices() as devices:
        result = compute(torch.zeros(3, 2, device="mps"), torch.ones(3, 2, 2, device="mps"))
    assert devices.seen == {"cpu"}
    assert result.device.type == "mps"
