from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from helpers import collect, prepare, train, trainer
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Recall, Walk

import gambol
from gambol.learn.sequences import number_places, shuffle_sequences
from gambol.nets.memory import Memory

each_kind = pytest.mark.parametrize("kind", ["lstm", "gru"])


@each_kind
@given(lengths=st.lists(st.integers(1, 6), min_size=1, max_size=4), seed=st.integers(0, 99))
def test_unrolling_equals_torchs_layer_on_each_sequence_alone(kind, lengths, seed):
    generator, memory = torch.Generator().manual_seed(seed), Memory(kind, 3, 4)
    memory.initialize(generator, orthogonal=False)
    theirs = getattr(torch.nn, kind.upper())(3, 4)
    theirs.load_state_dict({f"{name}_l0": tensor for name, tensor in memory.state_dict().items()})
    inputs, states = (torch.randn(sum(lengths), width, generator=generator) for width in (3, memory.width))
    starts = torch.tensor([t == 0 for length in lengths for t in range(length)])
    expected = torch.cat(
        [
            theirs(sequence, state[None].chunk(2, dim=1) if kind == "lstm" else state[None])[0]
            for sequence, state in zip(inputs.split(lengths), states[starts], strict=True)
        ]
    )
    outputs = memory.unroll(inputs, states, starts)
    gradients = (
        torch.autograd.grad(y.sum(), [*net.parameters()]) for y, net in ((outputs, memory), (expected, theirs))
    )
    torch.testing.assert_close(outputs, expected)
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(memory.step(inputs, states)[0][starts], expected[starts])


@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 3), st.integers(1, 5))
def test_a_sequence_stays_whole_and_within_one_env_and_episode(seed, steps, envs, length):
    rng = np.random.default_rng(seed)
    valid = rng.random((steps, envs)) < 0.8
    valid[0, 0] = True
    cuts = ~valid | (rng.random(valid.shape) < 0.2)
    places, cells = number_places(valid, cuts, length), [tuple(cell) for cell in np.argwhere(valid)]
    wanted = {(t, env) for t, env in cells if (t + 1, env) in cells and not cuts[t, env] and (t + 1) % length}
    for order in shuffle_sequences(places, 2, rng):
        assert sorted(order) == list(range(len(cells)))
        joined = [(cells[a], cells[b]) for a, b in pairwise(order) if places[b] == places[a] + 1]
        assert sorted(joined) == sorted(((t, env), (t + 1, env)) for t, env in wanted)


@each_kind
def test_the_state_is_carried_across_rollouts_and_cleared_at_episode_ends(kind):
    with trainer(Recall, memory=kind, envs=1) as run:
        first, second = collect(run, 6), collect(run, 6)
    np.testing.assert_array_equal(first.memories[-1], second.memories[0])
    assert np.r_[first.memories[:-1], second.memories].any(axis=(1, 2)).tolist() == [t % 4 > 0 for t in range(13)]


def gradient_and_terms(run, rollout):
    samples = prepare(run, rollout)
    order = samples.inputs.places.argsort()
    objective = run.algorithm.objective(samples=len(order), remaining=1.0)
    return run.algorithm.gradient(type(samples)(*(column[order] for column in samples)), objective)


@each_kind
def test_learning_sees_the_policy_that_acted(kind):
    with trainer(Walk, memory=kind, normalize_obs=False, prior="RBF_1", sequence_length=7) as run:
        collect(run, 5)
        assert abs(gradient_and_terms(run, collect(run, 50))[1].approx_kl) < 1e-7


@each_kind
def test_changing_padded_steps_changes_no_loss(kind):
    """A vector env that spends a step on resetting pads the rollout."""
    results = []
    for spoil in (False, True):
        with trainer(lambda: SyncVectorEnv([Recall] * 2), memory=kind, signals=["curiosity", "e3b"]) as run:
            run.advance()
            rollout = collect(run, 12)
            assert not rollout.valid.all()
            for array in (rollout.observations["observation"], rollout.memories, rollout.rewards) if spoil else ():
                array[:12][~rollout.valid] = 77
            results.append(gradient_and_terms(run, rollout))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(("memory", "algo"), [("lstm", "ppo"), ("gru", "ppo"), ("gru", "a2c"), (None, "ppo")])
def test_only_a_memory_recalls_what_is_no_longer_shown(memory, algo):
    """Without a bonus for entropy, PPO often settles on one answer before its memory holds the cue."""
    options = {"learning_rate": 3e-3, "ent_coef": 0.05} if algo == "ppo" else {"learning_rate": 5e-3}
    options |= {"memory_size": 16} if memory and algo == "ppo" else {}
    train(Recall, memory=memory, algo=algo, steps=4000, envs=8, **options).save("policy")
    agent, answers = gambol.load("policy"), []
    for cue in (-1, 1):
        action, state = agent.predict(np.float32([cue]), episode_start=True)
        for _ in range(3):
            action, state = agent.predict(np.float32([0]), state)
        answers.append(action)
    assert (answers == [0, 1]) == (memory is not None)
