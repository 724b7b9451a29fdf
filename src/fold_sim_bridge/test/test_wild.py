"""The level `wild`: each of its parts, and what it must leave as it is at `hard`."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fold_core.arm import HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.garments import Split, garment_for_seed
from fold_core.success import Level, Referee
from fold_sim_bridge import clutter, table_textures
from fold_sim_bridge.embedded.chances import Chances
from fold_sim_bridge.embedded.cuts import cut_out
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_sim_bridge.scenery import Scenery, Staging, WildPart
from fold_sim_bridge.teacher import Teacher

HARD, WILD = Scenery(level=Level.HARD), Scenery(level=Level.WILD)
SEED = 3  # shorts, with objects and the real rig's overhead view
SEEDS = st.integers(0, 2**31)


@pytest.fixture(scope="module")
def simulator():
    with closing(EmbeddedSimulator(image_size="128x96")) as simulator:
        yield simulator


def make_scenery(part):
    return Scenery(level=Level.WILD, wild_parts=(part,))


def capture_start(simulator, scenery):
    simulator.reset(garment_for_seed(SEED), SEED, scenery=scenery)
    simulator.step(HOME_RAD + 0.05)
    return simulator.data.qpos.copy(), np.array(simulator.render())


@pytest.mark.parametrize("part", ["table", "shadows", "objects", "overhead", "sensor"])
def test_visual_part_changes_the_frames_and_not_the_physics(simulator, part):
    hard_positions, hard_frames = capture_start(simulator, HARD)

    positions, frames = capture_start(simulator, make_scenery(part))

    np.testing.assert_array_equal(positions, hard_positions)
    assert (abs(frames.astype(int) - hard_frames) > 10).sum() > 50


def test_restored_snapshot_renders_the_same_frames(simulator):
    _, expected = capture_start(simulator, WILD)
    snapshot = simulator.snapshot()
    simulator.reset(garment_for_seed(0), 0, scenery=WILD)

    simulator.restore(snapshot)

    np.testing.assert_array_equal(simulator.render(), expected)


def test_unseen_split_has_another_table(simulator):
    seen = make_scenery("table")
    _, seen_frames = capture_start(simulator, seen)

    _, frames = capture_start(simulator, seen.model_copy(update={"split": Split.UNSEEN}))

    assert (frames != seen_frames).mean() > 0.3


@pytest.mark.parametrize("families", [table_textures.FAMILIES, clutter.FAMILIES])
def test_no_unseen_family_is_also_seen(families):
    assert not set(families[Split.SEEN]) & set(families[Split.UNSEEN])


@given(SEEDS, st.sampled_from(Split))
def test_objects_lie_clear_of_the_cloth(seed, split):
    cloth_m = np.pad(cut_out(garment_for_seed(seed)).points_m, ((0, 0), (0, 1)))

    objects = clutter.sample_clutter(split, cloth_m, np.random.default_rng(seed))

    assert len(objects) <= clutter.MAX_OBJECTS
    for placed in objects:
        distance_m = np.linalg.norm(cloth_m[:, :2] - placed.position_m, axis=1).min()
        assert distance_m > max(part.offset_m + part.half_sizes_m[0] for part in placed.parts)


def test_backlash_absorbs_a_reversal_of_half_a_degree():
    chances = Chances.drawn(Staging(garment=garment_for_seed(0), seed=0, scenery=WILD))
    forward_rad = chances.apply_backlash(np.radians([10.0]), np.zeros(1))

    absorbed_rad = chances.apply_backlash(np.radians([9.5]), forward_rad)
    followed_rad = chances.apply_backlash(np.radians([9.0]), forward_rad)

    assert np.degrees([forward_rad, absorbed_rad, followed_rad]).ravel() == pytest.approx(
        [9.75, 9.75, 9.25]
    )


def test_delay_spans_200_ms_on_top_of_the_option():
    scenery = Scenery(level=Level.WILD, delay_ms=100)

    delays_ms = [scenery.sample_delay_ms(seed) for seed in range(100)]

    assert 100 <= min(delays_ms) < 120
    assert 280 < max(delays_ms) <= 300


def test_teacher_folds_shorts_with_the_waist_to_the_right(simulator):
    seed = next(s for s in range(3, 99, 4) if WildPart.SHORTS.make_rng(s).random() < 0.5)
    simulator.reset(garment_for_seed(seed), seed, scenery=WILD)
    keypoints_m = simulator.garment_state().keypoints_m
    assert keypoints_m[0, 0] > keypoints_m[4, 0]
    teacher, referee = Teacher(simulator.joints_rad()), Referee(400)

    while not referee.done:
        simulator.step(teacher.act(simulator.garment_state()))
        referee.watch(simulator.garment_state(), simulator.joints_rad())

    assert referee.success


def test_wild_parts_at_another_level_are_refused():
    with pytest.raises(FoldbotError, match="needs the level wild, not hard"):
        Scenery.parse({"level": "hard", "wild_parts": ["table"]}, "options")


def test_default_scenery_has_the_keys_that_stored_datasets_have():
    expected = {"level", "spread", "looks_seed", "camera_knock", "real_overhead", "home"}

    assert set(Scenery().model_dump()) == expected
