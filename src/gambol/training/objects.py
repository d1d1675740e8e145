"""The objects that an agent trains against."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from gambol.config.objects import ONLINE, MiningOptions, ObjectOptions
from gambol.config.options import Config
from gambol.config.values import CUSTOM
from gambol.errors import InputError, log
from gambol.learn.rollout import Rollout
from gambol.objects import Distractors, ObjectCache
from gambol.objects.cache import as_cache
from gambol.objects.mining import Miner
from gambol.objects.observations import Paster, as_rgb, frames_in
from gambol.policy.network import Policy
from gambol.runs.seeds import derive_seed
from gambol.signals import Curiosity, Signal
from gambol.storage import Tree

ONLINE_READY = 8  # objects, before any is pasted
_MINED_FRAMES = 128
_UPDATES_APART_WHEN_FULL = 16
_FRAMES_BEFORE_NOTICE = 2000


def open_distractors(
    options: ObjectOptions, seed: int, given: ObjectCache | None = None, stored: Tree | None = None
) -> Distractors:
    """`given` stands for a file, and `stored` is a checkpoint's cache. Online, the cache starts empty."""
    cache = ObjectCache(seed=derive_seed(seed, "objects"), min_size=ONLINE_READY)
    if stored is not None:
        cache.load_state_dict(stored)
    elif options.objects == CUSTOM and given is None:
        raise InputError("this run's objects were a Python object, and it has no checkpoint that holds them")
    elif options.objects != ONLINE:
        cache = as_cache(str(options.objects) if given is None else given)
    recolor = options.recolor or options.objects == ONLINE
    return Distractors(cache, options.object_count, recolor=recolor, shape_share=options.shape_share)


class TrainingObjects:
    """Pastes objects onto the frames that the policy and curiosity learn from. Online, it also mines the rollouts."""

    def __init__(self, config: Config, policy: Policy, *, given: ObjectCache | None, stored: Tree | None) -> None:
        distractors = open_distractors(config.objects, config.run.seed, given, stored)
        self._cache = distractors.cache
        self._invariance = config.net.invariance
        self._paster = Paster(policy.observations.space, distractors, derive_seed(config.run.seed, "pasting"))
        self._miner = Miner(MiningOptions()) if config.objects.objects == ONLINE else None
        if stored is not None:
            self._paster.random.bit_generator.state = stored["pasting"]

    def paste(self, observations: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
        """The observations with objects on their cameras, or None while there is nothing to paste."""
        return self._paster(observations) if self._paster.distractors.ready else None

    def paste_for_curiosity(self, signals: Sequence[Signal]) -> None:
        """Let each curiosity signal learn to ignore the objects."""
        for signal in signals:
            if isinstance(signal, Curiosity):
                signal.augment = self.paste
                signal.invariance = self._invariance

    def mine(self, rollout: Rollout, *, update: int) -> None:
        """Look for objects in one env's frames from one camera. Envs and cameras take turns."""
        is_full = len(self._cache) == self._cache.capacity
        if self._miner is None or (is_full and update % _UPDATES_APART_WHEN_FULL):
            return
        turn, env = divmod(update, rollout.valid.shape[1])
        field = self._paster.cameras[turn % len(self._paster.cameras)]
        frames_before = self._miner.tally.frames
        rows = rollout.observations[field.name][:_MINED_FRAMES, env]
        frames = (as_rgb(frame, field) for frame in frames_in(rows, field)[-1])
        self._cache.add_sprites(self._miner.sprites(frames, cuts=np.flatnonzero(rollout.cuts[:, env]).tolist()))
        if not self._cache.ready and frames_before < _FRAMES_BEFORE_NOTICE <= self._miner.tally.frames:
            log.warning("Mining has found too few objects to paste. It needs a still camera, and things that move.")

    def metrics(self) -> dict[str, float]:
        return {"objects/count": len(self._cache)}

    def state_dict(self) -> Tree:
        return self._cache.state_dict() | {"pasting": self._paster.random.bit_generator.state}


def open_training_objects(
    config: Config, policy: Policy, *, given: ObjectCache | None = None, stored: Tree | None = None
) -> TrainingObjects | None:
    """The run's objects, or None if it has none."""
    if config.objects.objects is None:
        return None
    return TrainingObjects(config, policy, given=given, stored=stored)
