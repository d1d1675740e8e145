from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from played import play, write_robomimic

from gambol.episodes.demonstrations import read_episodes
from gambol.spaces.actions import ActionLayout
from gambol.spaces.observations import ObservationLayout


def test_episodes_come_in_an_envs_layouts_with_their_rewards_and_ends():
    played = play([3, 2], [True, False])
    observations = ObservationLayout(spaces.Box(0, 99, (1,)))
    actions = ActionLayout(spaces.Box(0, 100, (2,)))
    found = list(read_episodes(write_robomimic(Path(), played), observations, actions))
    assert [episode.terminated for episode in found] == [True, False]
    for episode, truth in zip(found, played, strict=True):
        (states,) = episode.observations.values()
        assert states.tolist() == truth.states.tolist()
        np.testing.assert_allclose(episode.actions, truth.actions / 50 - 1, atol=1e-6)
        assert episode.rewards == pytest.approx(truth.rewards)
