"""Random shapes, and the dense losses that teach encoders to ignore what is pasted."""

import os

import gymnasium
import numpy as np
import puck
import pytest
import torch
from gymnasium import spaces
from helpers import crash_at, rows, train
from scenes import cache_of

import gambol
from gambol.config.resolve import config_from_json
from gambol.errors import InputError
from gambol.nets.invariance import feature_map_loss, heat_map_loss
from gambol.objects import Distractors, ObjectCache, paste_clip
from gambol.objects.cache import as_cache
from gambol.objects.observations import Paster
from gambol.objects.shapes import random_shapes
from gambol.signals import Curiosity, Transitions

pytestmark = pytest.mark.usefixtures("own_cache")


def seeing():
    return gymnasium.wrappers.TransformObservation(puck.Puck(), puck.draw, spaces.Box(0, 255, (24, 24, 3), np.uint8))


def clean_and_pasted():
    """Frames of the puck, and copies with random shapes."""
    clean = np.array([puck.draw(place) for place in np.random.default_rng(0).uniform(4, 20, (64, 2))])
    return clean, np.concatenate([paste_clip(frame[None], "shapes", seed=n)[0] for n, frame in enumerate(clean)])


@pytest.mark.parametrize("share", [0.0, 0.25, 1.0])
def test_shapes_take_their_share_of_the_places(share):
    sprites, _, _ = Distractors(cache_of(), shape_share=share)._sample(2000, np.random.default_rng(0))
    shapes = set(random_shapes())
    assert np.mean([sprite in shapes for sprite in sprites]) == pytest.approx(share, abs=0.03)


def test_shapes_stand_in_for_an_empty_cache_and_a_file_named_shapes_comes_first():
    assert not Distractors(ObjectCache()).ready
    gliders = Distractors(ObjectCache(), shape_share=0.1).launch((24, 24), np.random.default_rng(0), rows=5)
    assert gliders.boxes.shape == (5, 3, 4)
    assert len(as_cache("shapes")) == 500
    cache_of().save("shapes")
    assert len(as_cache("shapes")) == len(cache_of())


def test_half_of_the_objects_take_a_colour_near_one_of_the_palette():
    def colours(palette):
        distractors = Distractors(cache_of([255]), count=1)
        distractors.palette = palette
        clips = np.zeros((1000, 1, 24, 24, 3), np.uint8)
        distractors.glide_over(clips, np.random.default_rng(0))
        return clips.max(axis=(1, 2, 3))[:, ::2]  # red and blue, which are even over the object

    own = np.median(colours(None), axis=0)
    tinted = colours(np.array([[90, 128, 160]]))
    is_tinted = np.abs(tinted - own).max(axis=1) > 20
    assert is_tinted.mean() == pytest.approx(0.5, abs=0.05)
    np.testing.assert_allclose(tinted[is_tinted].mean(axis=0), [90, 160], atol=6)


def test_a_control_model_takes_its_palette_from_what_moves(tmp_path, monkeypatch):
    palettes = []
    launch = Distractors.launch

    def noting(distractors, *arguments, **keywords):
        palettes.append(distractors.palette)
        return launch(distractors, *arguments, **keywords)

    monkeypatch.setattr(Distractors, "launch", noting)
    puck.train_control(puck.record(tmp_path / "data", steps=200), steps=8, objects="shapes")
    assert np.median(palettes[0], axis=0).tolist() == [220, 40, 40]


def test_the_losses_have_their_closed_forms():
    clean = torch.tensor([[1.0, 0.0], [-1.0, 0.0]])  # whose variance between the frames is 1/2
    pasted = clean + torch.tensor([[1.0, 1.0], [0.0, 0.0]])
    for scale in (1, 100):
        assert feature_map_loss([scale * pasted], [scale * clean]).item() == pytest.approx(np.log(3) / 2)
    logits = torch.randn(2, 5, 3, 7, generator=torch.Generator().manual_seed(0))
    kl = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=each) for each in logits))
    torch.testing.assert_close(heat_map_loss(logits[1], logits[0]), kl.mean())


@pytest.mark.parametrize(
    "options",
    [{"steps": 512, "n_steps": 32, "n_epochs": 8}, {"algo": "sac", "steps": 160, "n_steps": 8, "learning_starts": 32}],
    ids=["ppo", "sac"],
)
def test_a_policys_encoder_learns_to_ignore_shapes(options):
    def gap(**more):
        agent = train(seeing, image_features=16, final_episodes=0, objects="shapes", **options | more)
        clean, pasted = map(torch.from_numpy, clean_and_pasted())
        return agent.policy.trunk.encoders[0].invariance_loss(pasted, clean).item()

    assert gap() < 0.7 * gap(invariance=0)


def test_curiositys_feature_maps_learn_to_ignore_shapes():
    clean, pasted = map(torch.from_numpy, clean_and_pasted())
    space = seeing().observation_space
    batch = Transitions(clean, torch.zeros(len(clean), 2), clean.roll(1, dims=0))

    def gap(**settings):
        signal = Curiosity(space, spaces.Box(-1, 1, (2,)), epochs=60)
        signal.augment = Paster(space, Distractors(ObjectCache.of_shapes()), seed=0)
        vars(signal).update(settings)
        signal.update(batch)
        return signal._encoder.cameras[0].invariance_loss(pasted, clean).item()

    assert gap() < 0.95 * gap(invariance=0)


def test_curiosity_that_ignores_objects_pays_nothing_for_a_step_that_changes_nothing():
    clean = torch.from_numpy(clean_and_pasted()[0])
    space = seeing().observation_space
    actions = torch.ones(len(clean), 2)
    signal = Curiosity(space, spaces.Box(-1, 1, (2,)))
    signal.augment = Paster(space, Distractors(ObjectCache.of_shapes()), seed=0)
    assert signal.reward(Transitions(clean, actions, clean)).max() < 1e-9
    assert signal.reward(Transitions(clean, actions, clean.roll(1, dims=0))).min() > 1e-9
    signal.invariance = 0  # as in a run that was stored without the dense loss
    assert signal.reward(Transitions(clean, actions, clean)).min() > 1e-9


def test_sac_resumes_bit_for_bit_with_objects_and_does_not_mine():
    options = {"algo": "sac", "objects": "shapes", "steps": 64, "n_steps": 8, "learning_starts": 16, "envs": 1}
    options |= {"image_features": 8, "batch_size": 8, "log_every": 1, "checkpoint_every": 16, "replay_cap": 100}
    whole = train(seeing, out="whole", **options)
    with pytest.raises(SystemExit):
        train(seeing, out="cut", callback=crash_at(48), **options)
    assert gambol.resume("cut", env=seeing, quiet=True).results["weights_sha256"] == whole.results["weights_sha256"]
    assert "train/invariance_loss" in rows("cut")[-1]
    with pytest.raises(InputError, match="cannot mine objects online"):
        train(seeing, **options | {"objects": "online"})


def test_a_control_models_points_learn_to_stay_under_shapes_and_still_follow_the_puck(tmp_path):
    data = puck.record(tmp_path / "data", steps=600)
    clean, pasted = clean_and_pasted()
    places = np.array([puck.find(frame) for frame in clean])

    def errors(**options):
        """How far a linear readout of the points is from the puck, in pixels, without and with shapes."""
        world = puck.train_control(data, steps=260, tokenizer_share=0.3, tokenizer_batch=24, **options)
        points = [world.points(frames).reshape(len(frames), -1) for frames in (clean, pasted)]
        mean = points[0].mean(axis=0)
        inputs = points[0] - mean
        readout = np.linalg.solve(inputs.T @ inputs + 10 * np.eye(len(mean)), inputs.T @ (places - places.mean(axis=0)))
        return [np.abs((each - mean) @ readout + places.mean(axis=0) - places).mean() for each in points]

    on_clean, on_pasted = errors(objects="shapes")
    assert on_clean < 0.5
    assert on_pasted < 0.6 * errors()[1]


def test_a_control_model_resumes_bit_for_bit_while_it_learns_to_ignore_shapes(tmp_path):
    data = puck.record(tmp_path / "data", steps=200)
    options = {"steps": 20, "tokenizer_share": 0.2, "objects": "shapes", "checkpoint_every": 1}
    whole = puck.train_control(data, **options).network.state_dict()

    def crash(metrics):
        if "invariance/loss" in metrics and metrics["step"] == 8:
            raise SystemExit

    with pytest.raises(SystemExit):
        puck.train_control(data, out="cut", callback=crash, **options)
    torch.testing.assert_close(gambol.resume("cut", quiet=True).network.state_dict(), whole, rtol=0, atol=0)


def test_an_imitations_points_learn_to_stay_under_shapes_and_its_run_keeps_them(tmp_path):
    data = tmp_path / "data"
    gambol.record(None, seeing, out=data, steps=300, frames=False, quiet=True)
    clean, pasted = (torch.from_numpy(frames).float() for frames in clean_and_pasted())
    ObjectCache.of_shapes().save("things")

    def gap(**options):
        agent = gambol.imitate(data, steps=120, batch_size=32, width=16, chunk=2, held_out=0, quiet=True, **options)
        encoder = agent.policy.network.encoders[0]
        return ((encoder(pasted) - encoder(clean)).abs().mean() / encoder(clean).std(dim=0).mean()).item()

    assert gap(objects="things", out="run") < 0.6 * gap()
    os.remove("things")
    assert gambol.resume("run", steps=121, quiet=True).steps == 121
    for options, message in (({"objects": "online"}, "does not mine"), ({"recolor": True}, "without --objects")):
        with pytest.raises(InputError, match=message):
            gambol.imitate(data, **options)


def test_a_run_that_was_stored_without_these_options_goes_on_without_them():
    config = config_from_json({"objects": "online", "signals": ["rnd"]}, "config.json")
    assert (config.objects.shape_share, config.net.invariance, config.rewards.first_visits) == (0, 0, False)
