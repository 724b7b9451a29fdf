"""Rig files, finding devices, and measuring how far a camera has moved."""

import cv2
import numpy as np
import pytest

from fold_core.errors import FoldbotError
from fold_hw_so101 import alignment
from fold_hw_so101.cameras import Frame, select_new_frames
from fold_hw_so101.discovery import TEMPLATE, Attached
from fold_hw_so101.rig import Limits, Rig


def test_the_template_shows_the_defaults():
    rig = Rig.load(TEMPLATE)
    assert (rig.limits, rig.park_pose) == (Limits(), Rig.model_fields["park_pose"].default)


def test_a_first_rig_file_is_written_from_what_is_attached_and_never_over_another(tmp_path):
    links = {f"serial/by-id/usb-{n}: x": f"ttyACM{n}" for n in range(4)}
    links |= {
        f"v4l/by-path/{bus}-{n}-video-index0": f"video{n}"
        for n in range(3)
        for bus in ("usb", "usbv2")
    }
    for link, device in links.items():
        (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / link).symlink_to(tmp_path / device)
    attached = Attached.find(tmp_path)
    attached.write_rig(tmp_path / "rig.yaml")
    rig = Rig.load(tmp_path / "rig.yaml")
    assert (rig.followers.left.name, rig.leaders.right.name) == ("usb-0: x", "usb-3: x")
    assert [(camera.kind, camera.device[-14]) for _, camera in rig.cameras] == [
        ("usb", n) for n in "012"
    ]
    with pytest.raises(FoldbotError, match="exists already"):
        attached.write_rig(tmp_path / "rig.yaml")


def edited(tmp_path, old, new):
    (tmp_path / "rig.yaml").write_text(TEMPLATE.read_text().replace(old, new), newline="\r\n")
    return Rig.load(tmp_path / "rig.yaml")


@pytest.mark.parametrize("serial", ["012345670123", "943222071234"])
def test_a_serial_number_needs_no_quotes(tmp_path, serial):
    assert edited(tmp_path, "TOP_CAMERA", serial).cameras.top.device == serial


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RIGHT_FOLLOWER", "LEFT_FOLLOWER", "LEFT_FOLLOWER is named twice"),
        ("speed_rad_s: 4.5", "speed_rad_s: 270", "limits.speed_rad_s: Input should be less"),
        ("left_wrist:", "left-wrist:", "did you mean 'left_wrist'"),
        ("fps: 30", "fps: 15", "below rate_hz"),
    ],
)
def test_a_mistake_in_a_rig_file_is_named(tmp_path, old, new, message):
    with pytest.raises(FoldbotError, match=message):
        edited(tmp_path, old, new)


def scene(seed, boxes):
    rng, image = np.random.default_rng(seed), np.full((480, 640, 3), 200, np.uint8)
    for _ in range(boxes):
        corners = cv2.boxPoints(
            (rng.uniform(80, 400, 2), rng.uniform(20, 120, 2), rng.uniform(0, 90))
        )
        cv2.fillConvexPoly(
            image, corners.astype(int), rng.integers(0, 150, 3).tolist(), cv2.LINE_AA
        )
    return image


@pytest.mark.parametrize(
    ("right", "down", "turn", "zoom"), [(0, 0, 0, 1), (25, -15, 3.5, 1.05), (-40, 10, -7, 0.96)]
)
def test_a_moved_camera_is_measured_though_the_scenes_differ(right, down, turn, zoom):
    static = scene(0, 8)
    matrix = cv2.getRotationMatrix2D((319.5, 239.5), -turn, zoom) + np.outer(
        (right, down), (0, 0, 1)
    )
    live = cv2.warpAffine(static, matrix, (640, 480), borderMode=cv2.BORDER_REPLICATE)
    offset = alignment.measure(np.minimum(static, scene(1, 3)), live)
    assert offset[:2] == pytest.approx((right, down), abs=3)
    assert offset.clockwise_deg == pytest.approx(turn, abs=0.6)
    assert offset.zoom == pytest.approx(zoom, abs=0.011)


def test_unrelated_views_are_not_given_a_number():
    assert str(alignment.measure(scene(2, 12), scene(3, 12))) == "too little in common to tell"


@pytest.mark.parametrize(
    ("captured_s", "expected_cameras"),
    [
        ({"top": 1.05, "wrist": 1.02}, ["top", "wrist"]),
        ({"top": 1.05, "wrist": 1.0}, []),
        ({"top": 1.3, "wrist": 1.0}, ["top"]),
    ],
)
def test_frames_wait_for_a_slow_camera_but_not_for_a_dead_one(captured_s, expected_cameras):
    frames = {name: Frame(np.empty(0), time_s) for name, time_s in captured_s.items()}

    selected = select_new_frames(frames, {"top": 1.0, "wrist": 1.0}, captured_s["top"] - 0.15)

    assert list(selected) == expected_cameras
