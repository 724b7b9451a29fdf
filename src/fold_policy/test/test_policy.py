"""Properties of the network and sampler that need no reference outputs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fold_core.arm import HOME_RAD
from fold_core.garments import GarmentType
from fold_core.knobs import Knobs
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_policy import checkpoint
from fold_policy.architecture import PRESETS
from fold_policy.images import letterbox
from fold_policy.network.model import Inputs, Network
from fold_policy.policy import Policy
from fold_policy.sampler import step_times
from fold_policy.statistics import Statistics

IMAGES = list(np.random.default_rng(0).integers(256, size=(3, 48, 64, 3), dtype=np.uint8))


@pytest.fixture(scope="module")
def policy(tiny_checkpoint):
    return Policy.load(tiny_checkpoint, device="cpu")


def ask(seed=0, anchors=0, **knobs):
    anchors_rad = np.tile(HOME_RAD + 0.01, (anchors, 1))
    return Request(
        Observation(IMAGES, HOME_RAD), GarmentType.PANT_LONG, anchors_rad, Knobs(**knobs), seed
    )


def sample(policy, request, noise=None):
    prefix = policy.network.encode(policy.inputs(request))
    return policy.sampler.sample(prefix, [policy.order(request, noise)])[0]


def test_requests_with_different_scenes_and_knobs_get_the_same_plans_in_one_batch(policy):
    requests = [
        ask(1, guidance_scale=2, candidates=2),
        ask(2, anchors=3, temperature=0.2),
        replace(ask(3, 6, guidance_scale=3, candidates=2), garment_type=GarmentType.TOP_LONG),
        replace(ask(4, explore_noise=0.1), observation=Observation(IMAGES[::-1], HOME_RAD + 0.1)),
    ]
    for together, request in zip(policy.plan_many(requests), requests, strict=True):
        alone = policy.plan(request)
        np.testing.assert_allclose(together.chunk_rad, alone.chunk_rad, atol=1e-4)
        assert together.prediction.success == pytest.approx(alone.prediction.success, abs=1e-5)


def test_equal_requests_get_equal_plans(policy):
    first = policy.plan(ask(1)).chunk_rad
    assert not np.allclose(policy.plan(ask(2)).chunk_rad, first)
    np.testing.assert_array_equal(policy.plan(ask(1)).chunk_rad, first)


def test_a_batch_of_candidates_equals_each_on_its_own(policy):
    noise = policy.statistics.draw_noise(np.random.default_rng(0), 3)
    request = ask(anchors=3, guidance_scale=4, candidates=3, pick_at_random=True)
    together, _ = sample(policy, request, lambda _: noise)
    for index in range(3):
        alone, _ = sample(policy, ask(anchors=3, guidance_scale=4), lambda _, i=index: noise[[i]])
        torch.testing.assert_close(alone.chunks[0], together.chunks[index], atol=1e-4, rtol=0)


def test_guidance_is_linear_in_its_scale_over_one_step(policy):
    off, plain, pushed = (
        policy.plan(ask(guidance_scale=s, euler_steps=1)).chunk_rad for s in (0, 1, 3)
    )
    assert abs(plain - off).max() > 1e-4
    np.testing.assert_allclose(pushed, off + 3 * (plain - off), atol=1e-5)


@pytest.mark.parametrize(("bias", "drawn"), [(50, 3), (-50, 9)])
def test_best_of_n_draws_again_only_when_every_score_is_negative(tiny_checkpoint, bias, drawn):
    policy = Policy.load(tiny_checkpoint, device="cpu")
    policy.network.flow_heads["wm_flow_success"].bias += bias
    candidates, chosen = sample(policy, ask(candidates=3))
    assert len(candidates.chunks) == drawn
    assert candidates.scores[chosen] == candidates.scores.max()


def test_random_of_n_ignores_the_scores(policy):
    results = [sample(policy, ask(seed, candidates=4, pick_at_random=True)) for seed in range(20)]
    assert all(len(drawn.chunks) == 4 for drawn, _ in results)
    assert 0 < sum(drawn.scores.argmax() == chosen for drawn, chosen in results) < 12


@pytest.mark.parametrize("anchors", [1, 25])
def test_inpainting_pulls_the_start_of_a_chunk_to_its_anchors(policy, anchors):
    free, held = (
        abs(
            policy.plan(ask(anchors=anchors, inpaint_until=until)).chunk_rad[:anchors]
            - HOME_RAD
            - 0.01
        ).mean()
        for until in (1, 0.05)
    )
    assert held < free / 4


@pytest.mark.parametrize("euler_steps", [1, 4, 10])
def test_a_network_that_predicts_the_chunk_ends_on_it_whatever_the_noise(policy, euler_steps):
    changes = {"architecture": {"steps_per_token": 3, "predicts_chunk": True}}
    card = policy.card.updated(changes, "test")
    network = Network(card.architecture).requires_grad_(False)
    network.action_out.weight.zero_()
    request = ask(anchors=3, euler_steps=euler_steps, guidance_scale=2)
    drawn, _ = sample(Policy(card, network, policy.statistics), request)
    expected = network.action_out.bias.view(3, 12).repeat(10, 1)
    torch.testing.assert_close(drawn.chunks[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("until", "steps"), [(0.5, 4), (0.4, 5), (0.3, 6)])
def test_the_cut_off_falls_where_the_papers_does(until, steps):
    assert (step_times(10)[1:] > np.float32(until)).sum() == steps


def test_a_checkpoint_in_degrees_takes_and_gives_radians(policy):
    stats, degrees = policy.statistics, policy.card.overridden(["units=degrees"])
    scale = degrees.units.from_radians(np.ones(12)) - degrees.units.from_radians(np.zeros(12))
    low, high = map(degrees.units.from_radians, (stats.state_low, stats.state_high))
    converted = replace(
        stats,
        state_low=low,
        state_high=high,
        offset_mean=stats.offset_mean * scale,
        offset_std=stats.offset_std * scale,
    )
    twin = Policy(degrees, policy.network, converted)
    np.testing.assert_allclose(
        twin.plan(ask(anchors=3)).chunk_rad, policy.plan(ask(anchors=3)).chunk_rad, atol=1e-4
    )


def training_outputs(network, **changes):
    generator = torch.Generator().manual_seed(0)
    inputs = Inputs(
        pixels=torch.randint(256, (1, 3, 16, 16, 3), generator=generator),
        state=torch.zeros(1, 12),
        garment=torch.tensor([1]),
        fast_tokens=torch.randint(160, (1, 50), generator=generator),
        has_fast_token=torch.arange(50)[None] < 40,
    )
    prefix, yes = network.encode(inputs._replace(**changes)), torch.ones(1, 1, dtype=torch.bool)
    x, time = torch.ones(1, 1, 30, 12), torch.tensor([[0.5]])
    modulation = network.expert.modulate(network.condition(time, torch.tensor(1), yes))
    out = network.denoise(x, modulation, prefix.cache, network.visible(prefix, yes))
    return prefix.heads | {"velocity": network.velocity(out, x, time)}


def changed_outputs(network, first, second):
    before, after = training_outputs(network, **first), training_outputs(network, **first | second)
    return {name for name in before if not torch.equal(before[name], after[name])}


FAST_OUTPUTS = {"fast", "wm_fast_success", "wm_fast_completion", "wm_fast_keypoint"}


def test_a_dropped_state_leaks_nowhere_and_lets_no_fast_token_through(policy):
    dropped, moved = {"has_state": torch.tensor([False])}, {"state": torch.ones(1, 12) / 2}
    other_tokens = {"fast_tokens": torch.full((1, 50), 7)}
    assert changed_outputs(policy.network, {}, moved) == {"velocity", *FAST_OUTPUTS}
    assert changed_outputs(policy.network, dropped, moved) == set()
    assert changed_outputs(policy.network, dropped, other_tokens) == FAST_OUTPUTS


def test_a_dropped_camera_leaks_nowhere(policy):
    first = {
        "has_camera": torch.tensor([[True, False, True]]),
        "pixels": torch.zeros(1, 3, 16, 16, 3),
    }
    bright = [
        {"pixels": first["pixels"].index_fill(1, torch.tensor(camera), 255)} for camera in (1, 2)
    ]
    assert changed_outputs(policy.network, first, bright[0]) == set()
    assert "velocity" in changed_outputs(policy.network, first, bright[1])


def test_the_garment_head_cannot_read_the_garment_token(policy):
    assert "garment_type" not in changed_outputs(policy.network, {}, {"garment": torch.tensor([3])})


@pytest.mark.parametrize(
    ("preset", "millions"), [("small", 1.17), ("base", 201.7), ("full", 2831.6)]
)
def test_preset_sizes(preset, millions):
    count = sum(weight.numel() for weight in checkpoint.skeleton(PRESETS[preset]).parameters())
    assert count / 1e6 == pytest.approx(millions, rel=0.01)


@pytest.mark.parametrize(("size", "rows"), [((480, 640), 168), ((720, 1280), 126)])
def test_letterboxing_centres_the_frame(size, rows):
    lit = letterbox(np.full((*size, 3), 255, np.uint8), (224, 224)).all(axis=(1, 2))
    assert np.flatnonzero(lit).tolist() == list(range((224 - rows) // 2, (224 + rows) // 2))


@given(st.integers(0, 2**32))
def test_normalising_a_chunk_can_be_undone(policy, seed):
    state, *chunk = np.random.default_rng(seed).uniform(-2, 2, (31, 12))
    normalised = policy.statistics.normalise_chunk(np.array(chunk), state)
    np.testing.assert_allclose(
        policy.statistics.restore_chunk(normalised, state), chunk, atol=1e-12
    )


def test_fitted_statistics_follow_a_random_walk_and_floor_a_still_joint():
    rng = np.random.default_rng(0)
    states, walks = rng.uniform(-1, 1, (4000, 12)), rng.normal(0.01, 0.05, (4000, 30, 12)).cumsum(1)
    states[:, 4], walks[..., 4] = rng.uniform(0, 3e-5, 4000), 0
    stats, steps = Statistics.fit(states, states[:, None] + walks), np.arange(1, 31)
    np.testing.assert_allclose(stats.offset_mean[:, 0], 0.01 * steps, atol=0.015)
    np.testing.assert_allclose(stats.offset_std[:, 0], 0.05 * np.sqrt(steps), rtol=0.05)
    np.testing.assert_allclose(stats.offset_std[:, 4], 0.02)
    assert abs(stats.normalise_state(np.full(12, 0.003))[4]) < 0.05
    noise = stats.draw_noise(rng, 4000)
    assert noise.std() == pytest.approx(1, abs=0.02)
    # Steps 15 and 30 of a walk correlate by sqrt(1/2), and shrinkage halves that.
    assert np.corrcoef(noise[:, 14, 0], noise[:, 29, 0])[0, 1] == pytest.approx(0.354, abs=0.05)
