"""Which keypoint each arm should carry where, decided from the state alone.

A fold is never undone: in one frame that looks like making it, and a policy that is shown both
dithers in mid-air. Where two moves are a close call, the one that the hands are at wins.
"""

from dataclasses import dataclass, replace

import numpy as np

from fold_core import arm
from fold_core.garments import GarmentType
from fold_core.success import FoldRule, GarmentState

_HELD_WITHIN_M, _AT_HAND_M = 0.045, 0.07
_IN_PLACE, _GOOD_ENOUGH, _ASTRAY = 0.85, 0.97, 1.3  # of a condition's threshold
_REACH_M, _GOAL_SLACK_M, _NEAREST_Y_M = 0.455, 0.02, -0.15
_FARTHEST_GOAL_M = 0.445
_BOTH = np.ones(2, dtype=bool)
# Where a cuff is let go: down from the neck and out from the centre, as shares of the body.
_CUFF_GOALS = {GarmentType.TOP_LONG: (0.33, 0.1), GarmentType.TOP_SHORT: (0.26, 0.13)}
_ARC_M, _LEG_ARC_M = 0.07, 0.1
# A short sleeve that is lifted higher takes its shoulder along.
_CUFF_ARCS_M = {
    GarmentType.TOP_LONG: _ARC_M,
    GarmentType.TOP_SHORT: 0.04,
}

# The keypoints that the left and right arm pinch, in the first move of a fold and in the last.
PINCHES = {
    GarmentType.TOP_LONG: ([2, 3], [4, 5]),
    GarmentType.TOP_SHORT: ([2, 3], [4, 5]),
    GarmentType.PANT_LONG: ([4, 5], [4, 5]),
    GarmentType.PANT_SHORT: ([0, 4], [0, 4]),
}
_HALF_TURN_KEYPOINTS, _HALF_TURN_CONDITIONS = [5, 4, 3, 2, 1, 0], [1, 0, 3, 2]  # of shorts


def orient_keypoints(garment_type: GarmentType, keypoints_m: np.ndarray) -> np.ndarray:
    """Return (..., 6, 3) keypoints, renumbered where shorts lie with the waist to the right.

    Keypoints 0 and 4 are then the near corners, on the left and the right, either way round.
    """
    if garment_type is not GarmentType.PANT_SHORT:
        return keypoints_m
    is_waist_right = keypoints_m[..., :2, 0].sum(-1) > keypoints_m[..., 4:, 0].sum(-1)
    turned_m = keypoints_m[..., _HALF_TURN_KEYPOINTS, :]
    return np.where(is_waist_right[..., None, None], turned_m, keypoints_m)


def orient_garment(garment: GarmentState) -> GarmentState:
    """Apply `orient_keypoints`, and reorder the thresholds to match."""
    rule = garment.rule
    keypoints_m = orient_keypoints(rule.garment_type, garment.keypoints_m)
    if np.array_equal(keypoints_m, garment.keypoints_m):
        return garment
    turned_rule = FoldRule(rule.garment_type, rule.thresholds_m[_HALF_TURN_CONDITIONS])
    return replace(garment, rule=turned_rule, keypoints_m=keypoints_m)


@dataclass(frozen=True)
class Move:
    """Each arm that is `needed` carries one keypoint to its goal."""

    keypoints: list[int]
    goals_m: np.ndarray  # (2, 3)
    needed: np.ndarray  # (2,) bool
    arc_m: float = _ARC_M  # how high they are carried


def level_direction(vectors: np.ndarray) -> np.ndarray:
    """Of (..., 3) vectors."""
    level = vectors * (1, 1, 0)
    return level / (np.linalg.norm(level, axis=-1, keepdims=True) + 1e-9)


def holding(garment: GarmentState, keypoints: list[int], tips_m: np.ndarray) -> np.ndarray:
    """Whether each arm has its keypoint in its hand, (2,)."""
    return garment.pinching & (_gaps_m(garment, keypoints, tips_m) < _HELD_WITHIN_M)


def next_move(garment: GarmentState, tips_m: np.ndarray) -> Move | None:
    """What is left to do, or None when the garment is folded and let go."""
    if not garment.pinching.any() and garment.rule.passed(garment.keypoints_m).all():
        return None
    is_top = garment.rule.garment_type.is_top
    move = (_next_move_of_top if is_top else _move_of_pants)(garment, tips_m)
    move = _pull_nearer(garment, tips_m, move) or move
    ways_m = (move.goals_m - arm.BASES_M) * (1, 1, 0)
    shares = _FARTHEST_GOAL_M / np.linalg.norm(ways_m, axis=1, keepdims=True).clip(_FARTHEST_GOAL_M)
    return replace(move, goals_m=arm.BASES_M + shares * ways_m)


def _gaps_m(garment: GarmentState, keypoints: list[int], places_m: np.ndarray) -> np.ndarray:
    return np.linalg.norm(garment.keypoints_m[keypoints] - places_m, axis=1)


def _downward(left_to_right_m: np.ndarray) -> np.ndarray:
    x, y, _ = level_direction(left_to_right_m)
    return np.array([y, -x, 0])


def _length_m(garment: GarmentState) -> float:
    """From the edge that is folded over to the one that it meets, when flat."""
    return garment.rule.thresholds_m[0] * (30 / 7 if garment.rule.garment_type.is_top else 1 / 0.3)


def _move_of_pants(garment: GarmentState, tips_m: np.ndarray) -> Move:
    points_m = garment.keypoints_m
    if garment.rule.garment_type is GarmentType.PANT_LONG:
        waist_m = points_m[:2]
        goals_m = waist_m + 0.12 * (waist_m[::-1] - waist_m) + 0.3 * (points_m[2:4] - waist_m)
        return replace(_last_move(garment, tips_m, goals_m, [0, 3]), arc_m=_LEG_ARC_M)
    far_m = points_m[[1, 5]]
    return _last_move(garment, tips_m, far_m + 0.01 * _downward(far_m[1] - far_m[0]), [0, 1])


def _last_move(
    garment: GarmentState, tips_m: np.ndarray, goals_m: np.ndarray, conditions: list[int]
) -> Move:
    """A corner that is in place is left alone: a pinch there would take both layers."""
    keypoints = PINCHES[garment.rule.garment_type][1]
    is_off = garment.rule.ratios(garment.keypoints_m)[conditions] > _IN_PLACE
    needed = is_off | holding(garment, keypoints, tips_m)
    return Move(keypoints, goals_m, needed if needed.any() else _BOTH)


def _next_move_of_top(garment: GarmentState, tips_m: np.ndarray) -> Move:
    """Cuffs to the chest, then the hem to the shoulders."""
    points_m, rule = garment.keypoints_m, garment.rule
    cuffs, hem = PINCHES[rule.garment_type]
    length_m, width_m = _length_m(garment), rule.thresholds_m[1] * 2
    sideways = np.outer((-1, 1), level_direction(points_m[1] - points_m[0]))
    down, neck_m = _downward(sideways[1]), points_m[:2].mean(axis=0)
    along, across = _CUFF_GOALS[rule.garment_type]
    chest_m = neck_m + along * length_m * down + across * width_m * sideways
    ratios, gaps_m = rule.ratios(points_m), _gaps_m(garment, cuffs, chest_m)
    hem_in_hand = holding(garment, hem, tips_m).any()
    in_hand = holding(garment, cuffs, tips_m) & ~hem_in_hand
    at_hem = _gaps_m(garment, hem, tips_m).min() < 2 * _gaps_m(garment, cuffs, tips_m).min()
    allowed = _ASTRAY if hem_in_hand else _GOOD_ENOUGH if at_hem else _IN_PLACE
    if min(ratios[0], ratios[2]) > 1 and (in_hand.any() or ratios[1] > allowed):
        needed = in_hand | (gaps_m >= min(0.15 * width_m, gaps_m.max()))
        return Move(cuffs, chest_m, needed, _CUFF_ARCS_M[rule.garment_type])
    if max(ratios[0], ratios[2]) < 1 < ratios[1] and not hem_in_hand:  # a cuff crept out
        return Move(cuffs, points_m[cuffs].mean(axis=0) + across * width_m * sideways, _BOTH, 0.02)
    goals_m = neck_m + 0.05 * length_m * down + 0.5 * width_m * sideways
    return _last_move(garment, tips_m, goals_m, [0, 2])


def _pull_nearer(garment: GarmentState, tips_m: np.ndarray, move: Move) -> Move | None:
    """If the move is out of reach, first pull the garment in by the corners that are nearest."""
    points_m, corners = garment.keypoints_m, PINCHES[garment.rule.garment_type][1]

    def distances_m(places_m: np.ndarray) -> np.ndarray:
        return np.linalg.norm((places_m - arm.BASES_M)[:, :2], axis=1)

    beyond_m = np.maximum(
        distances_m(points_m[move.keypoints]), distances_m(move.goals_m) - _GOAL_SLACK_M
    )
    is_begun = holding(garment, corners, tips_m).all()
    is_at_move = _gaps_m(garment, move.keypoints, tips_m)[move.needed].max() < _AT_HAND_M
    if beyond_m[move.needed].max() < _REACH_M - (0.05 if is_begun else 0 if is_at_move else 0.02):
        return None
    is_flat = distances_m(points_m[corners]).max() < _REACH_M - 0.08
    is_flat &= points_m[corners, 2].max() < 0.035
    half_m = np.linalg.norm(np.diff(points_m[corners], axis=0)) / 2
    square_m = np.array([(-half_m, _NEAREST_Y_M, 0), (half_m, _NEAREST_Y_M, 0)])
    is_near = points_m[:, 1].max() < _NEAREST_Y_M + _length_m(garment) + 0.04
    is_near &= abs(points_m[:, 0].mean()) < 0.05
    is_square = _gaps_m(garment, corners, square_m).max() < 0.03
    if is_near or is_square or not is_flat:
        return None
    return Move(corners, square_m, _BOTH, arc_m=0)
