"""Keeping a rate, on a clock that the tests move. A period is 20 ms."""

import math
import queue
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Counter

from gambol.envs.pace import Pace, Paced
from gambol.envs.right_of_way import RightOfWay


def play(thinking, *, step_ends=lambda now: now, episode=99, reset_ms=0):
    """The pace, and the times at which the env got its actions. All are in ms, and `thinking` precedes each action."""
    clock = SimpleNamespace(now=0.0)
    sent = []

    class Timed(Counter):
        def reset(self, **arguments):
            clock.now += reset_ms
            return super().reset(**arguments)

        def step(self, action):
            sent.append(clock.now)
            clock.now = step_ends(clock.now)
            return super().step(action)

    def sleep(seconds):
        clock.now += 1000 * seconds

    pace = Pace(50)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gambol.envs.pace.time", SimpleNamespace(perf_counter=lambda: clock.now / 1000, sleep=sleep))
        env = Paced(Timed(episode), pace)
        env.reset()
        for pace.step, milliseconds in enumerate(thinking):
            clock.now += milliseconds
            if env.step(np.zeros(1))[2]:
                env.reset()
    return pace, sent


def misses(pace):
    return [(miss.step, round(1000 * miss.seconds_late, 6)) for miss in pace.misses]


def next_tick(now):
    return 20 * (math.floor(now / 20) + 1)


@given(st.lists(st.floats(0, 9), min_size=1, max_size=30), st.floats(0, 10))
def test_an_env_that_returns_early_gets_its_actions_on_the_ticks(thinking, step_ms):
    pace, sent = play([0, *thinking], step_ends=lambda now: now + step_ms)
    assert sent == pytest.approx([20 * tick for tick in range(len(sent))])
    assert (misses(pace), pace.figures()["control_hz"]) == ([], pytest.approx(50))


def test_a_late_action_is_one_miss_and_no_burst_follows():
    pace, sent = play([0, 1, 67, 1, 1])
    assert sent == pytest.approx([0, 20, 87, 100, 120])
    assert misses(pace) == [(2, 47)]
    assert pace.figures() == pytest.approx(
        {"actions_on_time": 0.75, "missed_deadlines": 1, "worst_late_ms": 47, "control_hz": 4 / 0.12}
    )


@pytest.mark.parametrize(
    ("step_ends", "expected"), [(next_tick, [1, 21, 55, 61, 81]), (lambda now: now + 20, [1, 22, 57, 78, 99])]
)
def test_an_env_that_waits_for_its_own_clock_is_never_held_up(step_ends, expected):
    pace, sent = play([1, 1, 15, 1, 1], step_ends=step_ends)
    assert sent == pytest.approx(expected)
    assert misses(pace) == [(2, 15)]


def test_one_late_observation_does_not_delay_the_actions_after_it():
    pace, sent = play([1] * 5, step_ends=lambda now: next_tick(now) + 12 * (now == 21))
    assert sent == pytest.approx([1, 21, 53, 61, 81])
    assert misses(pace) == [(2, 12)]


def test_an_env_that_is_too_slow_for_the_rate_misses_every_deadline():
    pace, _ = play([1, 1, 1], step_ends=lambda now: now + 30)
    assert misses(pace) == [(1, 11), (2, 11)]


def test_neither_a_reset_nor_an_episodes_first_action_is_late():
    pace, sent = play([1, 1, 33, 1], episode=2, reset_ms=500)
    assert sent == pytest.approx([501, 520, 1060, 1080])
    assert (misses(pace), pace.timing.actions) == ([], 2)


def test_a_thread_that_gives_way_stands_still_during_a_claim_until_it_ends_or_lapses():
    way = RightOfWay()
    orders = queue.SimpleQueue()
    done = queue.SimpleQueue()

    def work():
        way.give_way()
        for order in iter(orders.get, None):
            done.put(order)

    threading.Thread(target=work, daemon=True).start()
    way.claim(60)
    orders.put("first")
    with pytest.raises(queue.Empty):
        done.get(timeout=0.05)
    way.release()
    assert done.get(timeout=30) == "first"
    way.claim(0.01)
    orders.put("second")
    assert done.get(timeout=30) == "second"
    orders.put(None)
