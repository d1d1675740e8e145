"""The choice among the placements."""

from collections.abc import Sequence

from gambol.learn.algorithm import Algorithm, GradientAlgorithm, OffPolicyAlgorithm
from gambol.signals import Signal
from gambol.training.objects import TrainingObjects
from gambol.training.placement.asynchronous import AsynchronousWorkers
from gambol.training.placement.base import Placement
from gambol.training.placement.local import InProcess
from gambol.training.placement.on_device import OnDevice, choose_device_learner
from gambol.training.placement.real_time import RealTime
from gambol.training.placement.synchronous import SynchronousWorkers
from gambol.training.placement.worker_pool import WorkerPool
from gambol.training.setup import TrainingSetup


def open_placement(
    setup: TrainingSetup, algorithm: Algorithm, signals: Sequence[Signal], objects: TrainingObjects | None, *, step: int
) -> Placement:
    """Open the run's envs, in this process or in workers. `step` is where the run begins or resumes."""
    config = setup.config
    if config.env.real_time is not None:
        assert isinstance(algorithm, OffPolicyAlgorithm)
        return RealTime(setup, algorithm, step=step)
    device_learner = choose_device_learner(setup, algorithm, signals)
    if device_learner is not None:
        return OnDevice(setup, algorithm, device_learner, step=step)
    if not config.workers.workers:
        return InProcess(setup, algorithm, step=step)
    setup.supply.close()  # a worker may need what this env holds
    if not config.spec.is_asynchronous:
        return SynchronousWorkers(algorithm, WorkerPool(setup, algorithm, signals, objects=None, step=step))
    assert isinstance(algorithm, GradientAlgorithm)
    stored_objects = None if objects is None else objects.state_dict()
    pool = WorkerPool(setup, algorithm, signals, objects=stored_objects, step=step)
    return AsynchronousWorkers(algorithm, pool, has_signals=bool(signals))
