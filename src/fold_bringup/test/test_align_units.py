"""The pose that `align` drives to, from a dataset laid out like the challenge's real one."""

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from fold_bringup.align import pose_rad
from fold_core.arm import HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.robot import JOINTS
from fold_core.units import Units
from fold_trainer.reference_frames import ReferenceFrames


def test_units_are_asked_for_converted_and_checked(tmp_path):
    root, names = tmp_path / "real", [f"{joint}.pos" for joint in JOINTS]
    row = {"observation.state": Units.DEGREES.from_radians(HOME_RAD).astype(np.float32)}
    features = {"observation.state": {"dtype": "float32", "shape": (12,), "names": names}}
    for shade, camera in enumerate(("right_front", "left_wrist", "right_wrist")):
        key, axes = f"observation.images.{camera}", ["height", "width", "channels"]
        features[key] = {"dtype": "video", "shape": (64, 96, 3), "names": axes}
        row[key] = np.full((64, 96, 3), 100 * shade, np.uint8)
    dataset = LeRobotDataset.create("local/real", 20, features, root=root)
    for _ in range(3):
        dataset.add_frame(row | {"task": "fold"})
    dataset.save_episode(parallel_encoding=False)
    dataset.finalize()

    frame = ReferenceFrames(root, "degrees")[1]
    np.testing.assert_allclose(pose_rad(frame, None), HOME_RAD, atol=1e-6)
    assert [image.mean() for image in frame.images] == pytest.approx([0, 100, 200], abs=3)
    with pytest.raises(FoldbotError, match="does not record its units"):
        ReferenceFrames(root, None)
    with pytest.raises(FoldbotError, match="out of range: check --units"):
        pose_rad(ReferenceFrames(root, "radians")[1], None)
    with pytest.raises(FoldbotError, match="need the calibration"):
        pose_rad(ReferenceFrames(root, "normalised")[1], None)
