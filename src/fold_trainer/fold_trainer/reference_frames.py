"""Single frames of a dataset, for lining cameras up with it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fold_core.errors import FoldbotError
from fold_core.lerobot_features import REAL_VIDEO_KEYS
from fold_trainer.dataset import Dataset


@dataclass(frozen=True)
class ReferenceFrame:
    images: list[np.ndarray]  # one (height, width, 3) uint8 frame for each camera
    joints: np.ndarray  # (12,)
    units: str
    has_real_overhead: bool = False  # the top view is that of the challenge's real rig


class ReferenceFrames:
    def __init__(self, root: Path, units: str | None) -> None:
        """Units are never guessed."""
        self._dataset = Dataset(root)
        recorded = self._dataset.recorded_units
        if recorded and units not in (None, recorded):
            raise FoldbotError(f"{root} is in {recorded}, not {units}")
        if not (known := units or recorded):
            raise FoldbotError(
                f"{root} does not record its units: add --units radians, degrees or normalised"
            )
        self._units, self._starts = str(known), np.cumsum([0, *self._dataset.lengths])
        self._has_real_overhead = self._dataset.camera_keys[0] == REAL_VIDEO_KEYS[0]

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> ReferenceFrame:
        if not 0 <= index < len(self):
            raise FoldbotError(f"there is no frame {index}: the dataset has {len(self)}")
        episode = int(np.searchsorted(self._starts, index, "right")) - 1
        tick = index - int(self._starts[episode])
        joints = self._dataset.joints(episode, "observation.state")[tick].astype(float)
        [images] = self._dataset.frames(episode).at([tick])
        return ReferenceFrame(list(images), joints, self._units, self._has_real_overhead)
