"""What the heads should say about the scene at each frame. NaN marks what is not known."""

import numpy as np

from fold_core.arm import hand_poses
from fold_core.episode import Episode, unknown
from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import HORIZON
from fold_policy.architecture import GEOMETRY_SIZE, KEYPOINT_SLOTS
from fold_sim_bridge.moves import PINCHES, orient_keypoints
from fold_trainer.trials import checks_of

_FIRST_SLOT = (0, 5, 10, 17)  # of each garment type's distance ratios
_MAX_RATIO = 3


def scene_targets(episode: Episode, speed: float = 1) -> dict[str, np.ndarray]:
    """Each (T, size). A chunk spans `speed` frames a step."""
    length, type_id, checks = len(episode), episode.garment_type.id, checks_of(episode)
    later = np.minimum(np.arange(length) + round(HORIZON * speed), length - 1)
    active = np.cumsum(~episode.held) - 1
    completion = active / (active[-1] + 1) if episode.outcome.success else unknown(length)
    slots, first = unknown(length, KEYPOINT_SLOTS), _FIRST_SLOT[type_id]
    if checks:
        slots[:, first : first + checks.ratios.shape[1]] = checks.ratios.clip(0, _MAX_RATIO)
    targets = {
        "completion": completion,
        "future_completion": completion[later],
        "garment_type": np.tile(np.eye(len(GARMENT_TYPES))[type_id], (length, 1)),
        "keypoint": slots,
        "future_keypoint": slots[later],
        "geometry": _geometry(episode) if checks else unknown(length, GEOMETRY_SIZE),
    }
    return {name: values.reshape(length, -1).astype(np.float32) for name, values in targets.items()}


def _geometry(episode: Episode) -> np.ndarray:
    """(T, 24): the keypoints on the table, and the way from each hand to those it pinches."""
    tips_m, palms = hand_poses(episode.joints_rad + np.array(episode.notes.joint_zeros_rad or 0.0))
    keypoints_m = orient_keypoints(episode.garment_type, episode.keypoints_m)
    pinched_m = keypoints_m[:, np.array(PINCHES[episode.garment_type])]
    offsets_m = np.einsum("tpaw,tawl->tpal", pinched_m - tips_m[:, None], palms)
    # asinh spends the head's precision on the last centimetres, where a pinch is won or lost.
    parts = [keypoints_m[..., :2] / 0.07, np.arcsinh(offsets_m / 0.02)]
    return np.hstack([part.reshape(len(episode), -1) for part in parts])
