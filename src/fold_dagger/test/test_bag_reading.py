"""Bags of every make, sampled on an exact grid."""

import cv2
import numpy as np
import pytest
import yaml
from bag_tools import (
    EPOCH_NS,
    MS,
    STORE,
    cdr,
    image,
    joints,
    message,
    plain,
    record,
    station_episode,
    ticks_in,
)
from hypothesis import given
from hypothesis import strategies as st
from rosbags.rosbag2 import CompressionMode, StoragePlugin

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.name_map import NameMap
from fold_core.robot import ARM_JOINTS, JOINTS
from fold_core.units import Units
from fold_dagger.bag_episodes import read_episode, write_episode
from fold_dagger.bag_reader import Bag
from fold_dagger.bag_writer import OUR_LABELS, BagWriter
from fold_dagger.message_types import RECORDED, recorded_kinds
from fold_dagger.recording import EVERY_TICK

ORANGE = np.tile(np.array([230, 120, 20], np.uint8), (16, 16, 1))


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        (StoragePlugin.MCAP, None),
        (StoragePlugin.MCAP, CompressionMode.STORAGE),
        (StoragePlugin.SQLITE3, None),
        (StoragePlugin.SQLITE3, CompressionMode.FILE),
        (StoragePlugin.SQLITE3, CompressionMode.MESSAGE),
    ],
)
def test_every_storage_and_compression_in_a_namespace(tmp_path, storage, compression):
    bag = Bag(record(tmp_path / "bag", plain(range(20), prefix="/rig/"), storage, compression))
    assert bag.rate_hz == 20
    assert list(map(ticks_in, bag.ticks())) == [{tick} for tick in range(20)]


def test_a_split_bag_and_a_bare_file(tmp_path):
    first, second = (
        record(tmp_path / name, plain(range(t, t + 10))) for name, t in (("a", 0), ("b", 10))
    )
    assert len(read_episode(second / "b.mcap", NameMap())) == 10
    (second / "b.mcap").rename(first / "b.mcap")
    metadata = yaml.safe_load((first / "metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"]["relative_file_paths"].append("b.mcap")
    (first / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    assert list(map(ticks_in, Bag(first).ticks())) == [{tick} for tick in range(20)]


def test_other_names_orders_units_and_encodings_by_a_mapping(tmp_path):
    pose = np.linspace(-40, 70, 12)
    jpeg = cv2.imencode(".jpg", ORANGE[..., ::-1])[1]
    half_dark = np.vstack([ORANGE[:8] * 0, ORANGE[8:]])
    layout = STORE.types["std_msgs/msg/MultiArrayLayout"]([], 0)
    array = STORE.types[kind := "std_msgs/msg/Float64MultiArray"](layout, pose + 1)
    theirs = [name.replace("gripper", "Jaw") for name in ARM_JOINTS]
    packed = "sensor_msgs/msg/CompressedImage"
    streams = [
        ("/high/image/compressed", packed, message(packed, format="jpeg", data=jpeg)),
        ("/cam_l", "sensor_msgs/msg/Image", image(half_dark[..., ::-1], encoding="bgr8")),
        (
            "/cam_r",
            "sensor_msgs/msg/Image",
            image(cv2.cvtColor(ORANGE, cv2.COLOR_RGB2YUV_YUY2), encoding="yuv422_yuy2"),
        ),
        ("/l/joint_states", "sensor_msgs/msg/JointState", joints(pose[5::-1], names=theirs[::-1])),
        ("/r/joint_states", "sensor_msgs/msg/JointState", joints(pose[6:], names=theirs)),
        ("/controller/commands", kind, STORE.serialize_cdr(array, kind)),
    ]
    path = record(
        tmp_path / "bag", [(50 * tick, *stream) for tick in range(8) for stream in streams]
    )
    with pytest.raises(FoldbotError, match=r"cameras\.top.*/cam_l"):
        Bag(path)
    mapping = {
        "cameras": {"top": "/high/image", "left_wrist": "cam_l", "right_wrist": "/cam_r"},
        "upside_down": ["left_wrist"],
        "states": [
            {"topic": f"/{side[0]}/joint_states", "prefix": f"{side}_"}
            for side in ("left", "right")
        ],
        "commands": {"topic": "/controller/commands", "order": JOINTS},
    }
    with pytest.raises(FoldbotError, match=r"no position for left_gripper.*left_Jaw"):
        read_episode(path, NameMap(**mapping))
    mapping["joints"] = {"left_Jaw": "left_gripper", "right_Jaw": "right_gripper"}
    with pytest.raises(FoldbotError, match="units: degrees"):
        read_episode(path, NameMap(**mapping))
    episode = read_episode(path, NameMap(**mapping, units="Degrees", garment_type="pant_long"))
    np.testing.assert_allclose(episode.joints_rad[3], Units.DEGREES.to_radians(pose))
    np.testing.assert_allclose(episode.actions_rad[3], Units.DEGREES.to_radians(pose + 1))
    np.testing.assert_allclose(
        next(iter(episode.frames)), [ORANGE, half_dark[::-1], ORANGE], atol=4
    )
    assert (episode.intervention.all(), episode.outcome.success) == (True, None)


def test_commands_at_three_times_the_frame_rate_do_not_stretch_the_episode(tmp_path):
    sensed = [
        (t * 100 / 3, f"/{n}", RECORDED[n], cdr(n, 3 * t, 0))
        for t in range(60)
        for n in EVERY_TICK[:4]
    ]
    commands = [
        (t * 100 / 9, "/joint_commands", RECORDED["joint_commands"], cdr("joint_commands", t, 0))
        for t in range(180)
    ]
    episode = read_episode(record(tmp_path / "bag", sensed + commands), NameMap())
    assert (episode.rate_hz, len(episode)) == (30, 60)
    assert [images[0].max() for images in episode.frames] == list(range(0, 180, 3))


@given(
    st.lists(
        st.lists(st.integers(0, 250), min_size=3, max_size=25, unique=True), min_size=5, max_size=5
    )
)
def test_a_tick_has_each_topics_latest_message_and_never_a_later_one(tmp_path_factory, times):
    times = [[0, *each] for each in times]
    rows = [
        (4 * t, f"/{n}", RECORDED[n], cdr(n, t, 0))
        for n, some in zip(EVERY_TICK, times, strict=True)
        for t in some
    ]
    bag = Bag(record(tmp_path_factory.mktemp("bags") / "bag", rows), NameMap(rate_hz=20))
    ticks = list(bag.ticks())
    assert abs(len(ticks) - 20 * bag.duration_s) <= 1
    for index, tick in enumerate(ticks):
        assert tick.time_ns == EPOCH_NS + (25 + 50 * index) * MS
        found = [
            *(each.max() for each in tick.images()),
            100 * tick.joints_rad()[0],
            100 * tick.command_rad()[0],
        ]
        assert found == pytest.approx(
            [max(t for t in some if 4 * t <= 25 + 50 * index) for some in times]
        )


def test_a_gap_is_reported_and_filled_with_the_last_frame(tmp_path):
    silent = f"/{topics.IMAGES[1]}"
    rows = [row for row in plain(range(1, 41)) if not (row[1] == silent and 500 < row[0] < 1050)]
    episode = read_episode(record(tmp_path / "bag", rows), NameMap())
    [gap] = episode.notes.gaps
    assert (gap.topic, gap.duration_s) == (silent, pytest.approx(0.55, abs=0.03))
    assert np.flatnonzero(episode.held).tolist() == list(range(11, 20))
    assert [images[1].min() for images in episode.frames] == [
        *range(1, 11),
        *[10] * 10,
        *range(21, 41),
    ]


def test_a_clock_that_jumped_is_refused_at_once(tmp_path):
    rows = plain(range(5))
    with pytest.raises(FoldbotError, match="clock jump"):
        Bag(record(tmp_path / "bag", [*rows, (1e10, *rows[0][1:])]))


@given(st.randoms(use_true_random=False))
def test_in_our_bags_a_command_stays_with_its_own_frames_despite_jitter(tmp_path_factory, random):
    bag = BagWriter(tmp_path_factory.mktemp("bags") / "bag", recorded_kinds())
    bag.label(OUR_LABELS | {"rate_hz": "20"})
    for tick in range(1, 21):
        read_ns = EPOCH_NS + (50 * tick + random.randint(-8, 8)) * MS
        for name in EVERY_TICK:  # a camera delivers up to a frame's time before the joints are read
            bag.write(
                f"/{name}",
                read_ns - random.randint(0, 33) * MS * (name in topics.IMAGES),
                cdr(name, tick),
            )
    bag.close()
    assert list(map(ticks_in, Bag(bag.folder).ticks())) == [{tick} for tick in range(1, 21)]


def test_an_episode_survives_a_bag_exactly(tmp_path):
    episode = station_episode()
    write_episode(episode, tmp_path / "bag")
    back = read_episode(tmp_path / "bag", NameMap(units="degrees"))  # meant for others' bags
    assert (back.outcome, back.notes.strategy) == (episode.outcome, "station")
    for name in ("joints_rad", "actions_rad", "intervention", "held", "predictions"):
        np.testing.assert_array_equal(getattr(back, name), getattr(episode, name))
    np.testing.assert_array_equal(list(back.frames), episode.frames)
