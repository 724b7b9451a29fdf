import json

import numpy as np
import pytest
from scipy.stats import binomtest

from fold_core.arm import HOME_RAD
from fold_core.garments import GARMENT_TYPES, GarmentType, Split, garment, garment_for_seed
from fold_core.results import paired_gain, wilson_interval
from fold_core.success import FoldRule, GarmentState, Referee

RULE = FoldRule(GarmentType.PANT_SHORT, np.array([0.1, 0.1, 0.1, 0.1]))
FOLDED = np.array([[0, 0, 0], [0, 0, 0.01], [0, 0, 0], [0, 0, 0], [0.2, 0, 0], [0.2, 0, 0.01]])


def watch(referee, steps, keypoints_m=FOLDED, joints_rad=HOME_RAD):
    for _ in range(steps):
        referee.watch(GarmentState(RULE, keypoints_m, np.zeros(2, bool)), joints_rad)
    return referee


@pytest.mark.golden
def test_conditions_match_the_challenges_checker(golden):
    cases = json.loads((golden / "learning/success_checker.json").read_text())["cases"]
    checks = [case for case in cases if case["kind"] == "check"]
    assert checks
    for case in checks:
        given = case["input"]
        thresholds_m = np.array(given["success_distance"]) * given["scale"] / 100
        rule = FoldRule(GarmentType(given["garment_type"]), thresholds_m)
        passed = rule.passed(np.array(given["points_m"])[given["check_point"]])
        assert passed.tolist() == case["expected"]["passed"], case["name"]


def test_a_fold_must_stand_for_thirty_steps_running():
    referee = watch(watch(watch(Referee(), 29), 1, keypoints_m=0 * FOLDED), 29)
    assert not referee.done
    assert watch(referee, 1).success


@pytest.mark.parametrize("gripper", [5, 11])
def test_a_fold_that_is_still_held_never_counts(gripper):
    holding_rad = HOME_RAD.copy()
    holding_rad[gripper] = 0
    referee = watch(Referee(), 600, joints_rad=holding_rad)
    assert referee.done
    assert not referee.success


def test_forty_seeds_visit_each_garment_of_a_split_once_and_the_splits_share_none():
    seen, unseen = ({garment_for_seed(seed, split) for seed in range(7, 47)} for split in Split)
    assert len(seen) == len(unseen) == 40
    assert len({(each.width_m, each.young_pa, each.fabric) for each in seen | unseen}) == 80


@pytest.mark.parametrize("garment_type", GARMENT_TYPES)
@pytest.mark.parametrize("split", Split)
def test_sizes_spread_by_about_fifteen_percent(garment_type, split):
    widths_m = [garment(garment_type, split, index).width_m for index in range(10)]
    assert 1.2 < max(widths_m) / min(widths_m) < 1.42


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (7, 10), (187, 200), (50, 50)])
def test_the_interval_is_wilsons(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("chances", [(0.1, 0.1, 0.7, 0.1), (0.2, 0.05, 0.75, 0), (0.5, 0, 0, 0.5)])
def test_a_paired_interval_covers_the_true_gain_nineteen_times_in_twenty(chances):
    pairs = [(True, False), (False, True), (True, True), (False, False)]
    trials = np.random.default_rng(0).choice(pairs, (1000, 200), p=chances)
    gain, low, high = np.array([paired_gain(*each.T) for each in trials]).T
    truth = chances[0] - chances[1]
    assert gain.mean() == pytest.approx(truth, abs=0.005)
    assert ((low <= truth) & (truth <= high)).mean() == pytest.approx(0.95, abs=0.02)
