"""A process that steps envs outlives the signals that stop a run, since the run needs it in order to save."""

import os
import signal
from contextlib import closing

import numpy as np
import pytest

from gambol.envs.processes import ProcessEnvs
from gambol.envs.source import EnvSource


@pytest.mark.skipif(os.name != "posix", reason="on Windows, os.kill ends a process whatever the signal")
def test_an_env_process_steps_on_after_each_signal_that_stops_a_run():
    def signalled_cartpole():
        import gymnasium

        class Signalled(gymnasium.Wrapper):
            def step(self, action):
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    os.kill(os.getpid(), number)
                return super().step(action)

        return Signalled(gymnasium.make("CartPole-v1"))

    envs = ProcessEnvs(EnvSource(signalled_cartpole), 1, processes=1, replay_cap=10, steps_a_share=False)
    with closing(envs):
        envs.reset([0])
        assert list(envs.step(np.zeros((1, 1), np.float32)).rewards) == [1.0]
