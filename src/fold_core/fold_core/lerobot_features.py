"""Reads the `features` of a LeRobot dataset, for the dataset itself or a policy trained on it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fold_core.errors import FoldbotError
from fold_core.robot import ARM_JOINTS, CAMERAS, SIDES, in_joint_order

STATE, ACTION, IMAGES = "observation.state", "action", "observation.images."
VIDEO_KEYS = tuple(IMAGES + camera for camera in CAMERAS)
# The LeHome challenge's simulated and real datasets, in the order of CAMERAS.
SIM_VIDEO_KEYS = tuple(IMAGES + name for name in ("top_rgb", "left_rgb", "right_rgb"))
REAL_VIDEO_KEYS = (IMAGES + "right_front", *VIDEO_KEYS[1:])
_FOLDBOT_COLUMNS = {"intervention", "held", "predictions", "keypoints_m"}


def is_written_by_foldbot(feature_keys: Collection[str]) -> bool:
    """Judged by the columns, because LeRobot's editing tools do not copy `meta/foldbot.json`."""
    return set(feature_keys) >= _FOLDBOT_COLUMNS


def flatten_names(names: Any) -> list[str]:
    """Return a feature's `names` as a list, from any of the layouts that datasets use.

    Those are a list, a nested list, lists by group (`motors`, or `left` and `right`), and a
    mapping from each name to its index.
    """
    if isinstance(names, Mapping):
        if all(isinstance(index, int) for index in names.values()):
            return sorted(names, key=names.__getitem__)
        return [
            _add_side(name, group)
            for group, inner in names.items()
            for name in flatten_names(inner)
        ]
    if isinstance(names, list | tuple):
        return [name for inner in names for name in flatten_names(inner)]
    return [] if names is None else [str(names)]


def _add_side(name: str, group: str) -> str:
    side = next((side for side in SIDES if group.lower().startswith(side)), None)
    return f"{side}_{name}" if side and name.removesuffix(".pos") in ARM_JOINTS else name


def read_value_names(features: Mapping[str, Any], key: str) -> list[str]:
    """Return one name for each value of a column, or [] if the dataset does not name them.

    If only one of the state and the action is named, the other is taken to match it.
    """
    size = int(np.prod(features[key]["shape"]))
    for candidate in (key, STATE, ACTION) if key in (STATE, ACTION) else (key,):
        if len(names := flatten_names(features.get(candidate, {}).get("names"))) == size:
            return names
    return []


def find_joint_indices(names: Sequence[str], source: object) -> np.ndarray:
    """Return (12,) indices into `names`, in the order of JOINTS."""
    try:
        indices = in_joint_order(names, range(len(names))).astype(int)
    except FoldbotError as error:
        raise FoldbotError(f"{source}: {error}. It names {', '.join(names) or 'none'}") from None
    if repeated := [names[index] for index in indices if names.count(names[index]) > 1]:
        raise FoldbotError(f"{source} names {repeated[0]} more than once")
    return indices
