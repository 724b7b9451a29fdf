"""What training takes from each kind of episode, and the invariants of the maths behind it."""

from dataclasses import replace

import numpy as np
import pytest
from bag_tools import station_episode
from hypothesis import given
from hypothesis import strategies as st

from fold_core.episode import Notes
from fold_core.garments import GARMENT_TYPES, GarmentType
from fold_core.knobs import Knobs
from fold_core.success import FoldRule
from fold_trainer import calibration, rewards, values
from fold_trainer.corpus import Corpus
from fold_trainer.flywheel.bandit import Bandit, Pull
from fold_trainer.flywheel.settings import PAPER_ARMS
from fold_trainer.recipe import RECIPES, Source
from fold_trainer.samples import Samples
from fold_trainer.targets import scene_targets
from fold_trainer.values import Trial
from fold_trainer.workers import Crew

SEEDS = st.integers(0, 2**31)


def samples_of(*by_source, rate_hz=20, **changes):
    """Each source is its episodes, or those and its settings."""
    recipe = RECIPES["small"].updated({"frame_stride": 1, "pinch_emphasis": 1} | changes, "test")
    pairs = [each if isinstance(each, tuple) else (each, {}) for each in by_source]
    corpora = [
        Corpus(Source(path="x", **more), some, recipe, (4, 4), rate_hz, Crew(1))
        for some, more in pairs
    ]
    return Samples(corpora, recipe, (4, 4))


def alone(success, seed=0, length=40, strategy="station"):
    return replace(station_episode(length, success, slice(0), seed), notes=Notes(strategy=strategy))


@given(st.sampled_from(GARMENT_TYPES), st.integers(1, 50), st.booleans(), SEEDS)
def test_the_return_equals_the_outcome(garment_type, length, success, seed):
    keypoints_m = np.random.default_rng(seed).uniform(0, 0.15, (length, 6, 3))
    checks = rewards.check(
        FoldRule(garment_type, np.full(4 + garment_type.is_top, 0.1)), keypoints_m
    )
    reward = rewards.settled(rewards.earned_reward(garment_type, checks), success)
    assert reward.sum() == pytest.approx(float(success), abs=1e-9)


@given(
    st.lists(st.tuples(st.booleans(), st.integers(2, 40)), min_size=2, max_size=5), st.booleans()
)
def test_importance_weights_undo_the_tilt_and_make_episodes_equal(attempts, across):
    episodes = [alone(success, seed, length) for seed, (success, length) in enumerate(attempts)]
    samples = samples_of(episodes, weighting={"kind": "advantage", "across_sources": across})
    effective = samples.columns["chance"] * samples.columns["importance"]
    np.testing.assert_allclose(effective, 1 / samples.columns["episode_frames"])
    priority = np.exp(samples.columns["advantage"])
    np.testing.assert_allclose(
        samples.columns["chance"] / samples.columns["chance"].sum(), priority / priority.sum()
    )


def test_without_awr_frames_are_drawn_alike_and_keep_their_advantages():
    episodes = [alone(seed % 2 == 0, seed) for seed in range(4)]
    tilted, level = (
        samples_of(episodes, weighting={"kind": "advantage", "resample": each}).columns
        for each in (True, False)
    )
    assert np.ptp(level["chance"]) == 0 < np.ptp(tilted["chance"])
    np.testing.assert_array_equal(level["advantage"], tilted["advantage"])


def test_calibration_counts_a_long_episode_as_one():
    forecasts = [(np.full(900, 0.75), False), (np.array([np.nan, 0.75, 1.0]), True)]
    shares, said, happened = calibration.binned(forecasts)
    assert [*shares, *said, *happened] == pytest.approx([0.75, 0.25, 0.75, 1, 1 / 3, 1])


def test_a_takeover_is_a_failure_of_the_policy_and_only_the_correction_is_copied_in_full():
    samples = samples_of([station_episode()])
    columns, ticks = samples.columns, samples.columns["tick"].tolist()
    assert ticks == [*range(18), *range(20, 40)]  # nobody drove the hand-over
    early, late, human, after = map(ticks.index, (0, 17, 25, 35))
    assert columns["priority"][[early, late, human, after]] == pytest.approx([0.054, 0.003, 2, 0.3])
    assert samples.targets["success"][[late, human, after], 0] == pytest.approx(
        [0.025, np.nan, 0.975], nan_ok=True
    )
    assert samples.chunks(np.array([late, human]))[1].sum(1).tolist() == [1, 5]
    assert samples.targets.keys() == {
        "success",
        "ttc",
        "completion",
        "future_completion",
        "garment_type",
    }


def test_real_outcomes_alone_give_advantages():
    episodes = [station_episode(seed=seed) for seed in range(4)]
    columns = samples_of(episodes, weighting={"kind": "advantage", "damping": "fit"}).columns
    assert (
        columns["advantage"][columns["tick"] == 17].max()
        < 0
        < columns["advantage"][columns["tick"] == 35].min()
    )


def test_imitation_copies_no_failure_and_no_unaided_rollout():
    episodes = [
        alone(True),
        alone(False),
        alone(True, strategy="full"),
        station_episode(success=False),
    ]
    assert samples_of(episodes).columns["imitated"].tolist() == [True] * 40 + [False] * 118


def test_replayed_successes_do_not_make_the_success_head_an_optimist():
    fresh = [alone(seed == 0, seed, 30, "full") for seed in range(4)]
    replays = [alone(True, seed, 30, "success_replay") for seed in range(4, 9)]
    samples = samples_of(fresh, replays, weighting={"kind": "advantage"})
    columns, early = samples.columns, samples.columns["tick"] < 10
    weight = columns["chance"] * columns["importance"] * columns["success_debias"]
    assert np.average(samples.targets["success"][early, 0], weights=weight[early]) == pytest.approx(
        0.25
    )


def test_buckets_get_their_shares_whatever_their_size():
    sources = [
        ([alone(True)] * count, {"bucket": name}) for name, count in (("a", 1), ("b", 2), ("b", 6))
    ]
    samples = samples_of(*sources, buckets={"a": 0.6, "b": 0.4, "absent": 1})
    assert samples.mix == pytest.approx([0.6, 0.1, 0.3])
    assert (samples.draw(4000, np.random.default_rng(0)) < 40).mean() == pytest.approx(
        0.6, abs=0.03
    )


@pytest.mark.parametrize(("speed", "rate_hz", "frames_a_step"), [(1, 30, 2 / 3), (1.5, 20, 1.5)])
def test_chunks_follow_the_sources_speed_at_the_policys_rate(speed, rate_hz, frames_a_step):
    ramp = replace(alone(True, length=60), actions_rad=np.outer(np.arange(60), np.ones(12)) / 100)
    chunk, _ = samples_of(([ramp], {"speed": speed}), rate_hz=rate_hz).chunks(np.array([2]))
    np.testing.assert_allclose(100 * chunk[0, :, 0], 2 + frames_a_step * np.arange(30))


def test_scene_targets_come_from_keypoints_where_there_are_some():
    keypoints_m = np.zeros((50, 6, 3))
    keypoints_m[:, 1, 0] = np.arange(50) / 100
    episode = alone(True, length=50)
    outcome = episode.outcome.updated(
        {"garment_type": "pant_short", "thresholds_m": [0.1] * 4}, "test"
    )
    targets = scene_targets(replace(episode, outcome=outcome, keypoints_m=keypoints_m))
    assert targets["future_completion"][[0, 45], 0] == pytest.approx([30 / 50, 49 / 50])
    assert np.isnan(targets["keypoint"][:, :17]).all()
    assert targets["keypoint"][[10, 49], 17] == pytest.approx([1, 3])
    assert np.isnan(scene_targets(alone(False))["completion"]).all()


@pytest.mark.parametrize(("noise", "expected"), [(0, 1), (0.5, 0.5), (50, 0)])
def test_the_fitted_damping_trusts_a_value_as_far_as_it_deserves(noise, expected):
    rng, trials = np.random.default_rng(0), []
    for success in [True, False] * 500:
        said = np.full((3, 2), success + rng.normal(0, noise))
        trials.append(
            Trial("g", GarmentType.TOP_LONG, success, np.array([0, 0, success]), said, success)
        )
    assert values.fitted_damping(trials) == pytest.approx(expected, abs=0.05)


def test_the_bandit_finds_the_one_knob_that_matters_and_settles_on_it():
    rng, bandit, base, top = (
        np.random.default_rng(0),
        Bandit.fresh(PAPER_ARMS),
        Knobs(),
        GarmentType.TOP_LONG,
    )
    assert bandit.settled(top, base) == base
    for _ in range(15):
        chosen = [bandit.choose(top, base, rng) for _ in range(40)]
        assert all(knobs.playback_stretch == 1 for knobs in chosen if knobs.execute_steps < 4)
        pulls = [
            Pull(top, knobs, rng.random() < (0.9 if knobs.anchor_steps == 6 else 0.2))
            for knobs in chosen
        ]
        bandit = bandit.after(pulls, {top: 0.55})
    assert bandit.settled(top, base).anchor_steps == 6
    assert bandit.settled(GarmentType.PANT_SHORT, base).anchor_steps == 6  # never played
    assert np.mean([knobs.anchor_steps == 6 for knobs in chosen]) > 0.8


@pytest.mark.parametrize("kind", ["imitation", "advantage"])
def test_handover_duration_changes_no_label_of_the_policys_frames(kind):
    policy_tick_count = 120
    columns = []
    for handover_tick_count in (1, 40):
        takeover_tick = policy_tick_count + handover_tick_count
        episode = station_episode(takeover_tick + 10, taken_over=slice(takeover_tick, None))
        held = np.zeros(len(episode), bool)
        held[policy_tick_count:takeover_tick] = True
        episode = replace(
            episode,
            held=held,
            predictions=np.full((len(episode), 2), 0.6),
            frames=[episode.frames[0]] * len(episode),
        )
        columns.append(samples_of([episode], weighting={"kind": kind}).columns)

    short, long = columns
    for name in ("priority", "advantage", "success"):
        np.testing.assert_allclose(long[name], short[name], err_msg=name)
