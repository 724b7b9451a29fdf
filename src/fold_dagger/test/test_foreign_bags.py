"""Bags from other recorders and robots: their clocks, publishers, commands and bad messages."""

import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest
from bag_tools import (
    EPOCH_NS,
    MS,
    STORE,
    cdr,
    joints,
    message,
    plain,
    record,
    ticks_in,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.writer import IndexType, Writer
from rosbags.rosbag2 import StoragePlugin

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.name_map import MAPPING_FILE, NameMap
from fold_core.robot import GRIPPERS, JOINTS
from fold_dagger.bag_episodes import read_episode
from fold_dagger.bag_reader import Bag
from fold_dagger.message_types import RECORDED, describe_type
from fold_dagger.recording import EVERY_TICK
from fold_dagger.recovery import recover

TICKS = range(40)
JOINT_STATE = "sensor_msgs/msg/JointState"
TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
SENSORS = EVERY_TICK[:4]
EXPECTED_TICKS = [{tick} for tick in TICKS]


def read_rows(tmp_path, rows, **mapping):
    return read_episode(record(tmp_path / "bag", rows), NameMap(**mapping))


def get_stamp_ns(tick):
    return EPOCH_NS + 50 * tick * MS


def make_joint_row(topic, tick, positions, names=JOINTS):
    return 50 * tick, f"/{topic}", JOINT_STATE, joints(positions, get_stamp_ns(tick), names)


def make_trajectory_row(tick, points):
    """`points` are (milliseconds from the start, the position of every joint)."""
    empty = np.empty(0)
    point_type = STORE.types["trajectory_msgs/msg/JointTrajectoryPoint"]
    duration_type = STORE.types["builtin_interfaces/msg/Duration"]
    points = [
        point_type(
            np.full(12, position), empty, empty, empty, duration_type(*divmod(ms * MS, 10**9))
        )
        for ms, position in points
    ]
    data = message(TRAJECTORY, joint_names=list(JOINTS), points=points)
    return 50 * tick, "/joint_commands", TRAJECTORY, data


def replace_row(rows, new_row):
    return [new_row if row[:2] == new_row[:2] else row for row in rows]


def get_held_ticks(episode):
    return np.flatnonzero(episode.held).tolist()


@settings(max_examples=10)
@given(
    slowdown=st.sampled_from([0.25, 1, 2, 5]),
    delays_ms=st.lists(st.integers(0, 45), min_size=5, max_size=5),
)
def test_ticks_follow_stamps_at_any_speed_and_latency(tmp_path_factory, slowdown, delays_ms):
    rows = [
        (slowdown * (50 * tick + delay_ms), f"/{name}", RECORDED[name], cdr(name, tick, stamp_ns))
        for tick, stamp_ns in enumerate(range(10**9, 3 * 10**9, 50 * MS))
        for name, delay_ms in zip(EVERY_TICK, delays_ms, strict=True)
    ]

    bag = Bag(record(tmp_path_factory.mktemp("bags") / "bag", rows))

    assert bag.rate_hz == 20
    assert list(map(ticks_in, bag.ticks())) == EXPECTED_TICKS


def test_frame_that_arrives_several_ticks_late_joins_the_tick_of_its_stamp(tmp_path):
    rows = [(ms + 220 if "top" in topic else ms, topic, *rest) for ms, topic, *rest in plain(TICKS)]

    bag = Bag(record(tmp_path / "bag", rows))

    assert list(map(ticks_in, bag.ticks())) == EXPECTED_TICKS


def test_commands_without_stamps_are_mapped_to_a_slow_simulators_clock(tmp_path):
    rows = [(2 * ms, *rest) for ms, *rest in plain(TICKS, SENSORS)]
    rows += [(100 * t, "/joint_commands", JOINT_STATE, joints([t / 100] * 12)) for t in TICKS]

    bag = Bag(record(tmp_path / "bag", rows))

    assert list(map(ticks_in, bag.ticks())) == EXPECTED_TICKS


@pytest.mark.parametrize("topic", [topics.IMAGES[0], topics.JOINT_STATES])
@pytest.mark.parametrize(
    "get_bad_stamp_ns",
    [
        lambda tick: 0,
        lambda tick: EPOCH_NS,
        lambda tick: get_stamp_ns(tick) + 3600 * 10**9,
        lambda tick: get_stamp_ns(tick % 25),
        lambda tick: get_stamp_ns(tick) + (10**12 if tick >= 20 else 0),
        lambda tick: get_stamp_ns(tick) + (10**12 if tick == 20 else 0),
        lambda tick: get_stamp_ns(tick) // 10**9 * 10**9,
    ],
    ids=["zero", "constant", "other_clock", "reset", "step", "outlier", "whole_seconds"],
)
def test_unsound_stamps_on_one_topic_do_not_move_its_messages(tmp_path, topic, get_bad_stamp_ns):
    rows = plain(TICKS, [name for name in EVERY_TICK if name != topic])
    rows += [
        (50 * tick, f"/{topic}", RECORDED[topic], cdr(topic, tick, get_bad_stamp_ns(tick)))
        for tick in TICKS
    ]

    bag = Bag(record(tmp_path / "bag", rows))

    assert list(map(ticks_in, bag.ticks())) == EXPECTED_TICKS


def write_mcap(path, extra_schema, extra_encoding="cdr", **options):
    """Write TICKS, and a day later one message on /other."""
    with path.open("wb") as file:
        writer = Writer(file, **options)
        writer.start(profile="ros2")
        channels = {}
        for time_ms, topic, type_name, data in plain(TICKS):
            if topic not in channels:
                definition = describe_type(type_name).definition
                schema = writer.register_schema(type_name, "ros2msg", definition)
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], EPOCH_NS + time_ms * MS, data, 0)
        schema = writer.register_schema(*extra_schema) if extra_schema else 0
        other = writer.register_channel("/other", extra_encoding, schema)
        writer.add_message(other, EPOCH_NS + 86_400 * 10**9, b"{}", 0)
        writer.finish()
    return path


@pytest.mark.parametrize(
    ("schema", "encoding"),
    [
        (("std_srvs/srv/Trigger_Event", "ros2msg", b"---\nbool success\n"), "cdr"),
        (("vendor/msg/Status", "unknown", b""), "cdr"),
        (("vendor.Status", "protobuf", b"\xff\xfe"), "protobuf"),
        (None, "json"),
    ],
)
def test_unused_topic_affects_neither_reading_nor_recovery(tmp_path, schema, encoding):
    path = write_mcap(tmp_path / "bag.mcap", schema, encoding)

    copy = Bag(recover(path).bag)

    assert list(map(ticks_in, Bag(path).ticks())) == EXPECTED_TICKS
    assert list(map(ticks_in, copy.ticks())) == EXPECTED_TICKS
    assert copy.counts["/other"] == 1


@pytest.mark.parametrize("use_statistics", [True, False])
def test_mcap_without_chunks_or_index_opens(tmp_path, use_statistics):
    options = {"use_chunking": False, "index_types": IndexType.NONE}
    path = write_mcap(tmp_path / "bag.mcap", None, use_statistics=use_statistics, **options)

    assert list(map(ticks_in, Bag(path).ticks())) == EXPECTED_TICKS


def test_sqlite_bag_with_unknown_definitions_opens(tmp_path):
    path = record(tmp_path / "bag", plain(TICKS), StoragePlugin.SQLITE3)
    with closing(sqlite3.connect(path / "bag.db3")) as database, database:
        database.execute(
            "UPDATE message_definitions SET encoding = 'unknown', encoded_message_definition = ''"
        )

    assert list(map(ticks_in, Bag(path).ticks())) == EXPECTED_TICKS


def make_split_state_rows(right_ticks):
    rows = plain(TICKS, [*topics.IMAGES, topics.JOINT_COMMANDS])
    rows += [make_joint_row("joint_states", t, [t / 100] * 6, JOINTS[:6]) for t in TICKS]
    rows += [make_joint_row("joint_states", t, [t / 100] * 6, JOINTS[6:]) for t in right_ticks]
    return rows + [make_joint_row("joint_states", t, [np.nan], ["wheel"]) for t in TICKS]


def test_joint_states_from_several_publishers_are_merged(tmp_path):
    episode = read_rows(tmp_path, make_split_state_rows(TICKS))

    np.testing.assert_allclose(episode.joints_rad, np.outer(TICKS, np.full(12, 0.01)))
    assert episode.notes.gaps == []


def test_one_silent_publisher_is_a_gap_while_the_other_continues(tmp_path):
    episode = read_rows(tmp_path, make_split_state_rows([*range(10), *range(20, 40)]))

    assert get_held_ticks(episode) == list(range(11, 20))


def test_gripper_commanded_on_change_is_trainable_throughout(tmp_path):
    arm_joints = [joint for joint in JOINTS if "gripper" not in joint]
    grippers = [JOINTS[index] for index in GRIPPERS]
    rows = plain(TICKS, SENSORS)
    rows += [make_joint_row("joint_commands", t, [t / 100] * 10, arm_joints) for t in TICKS]
    rows += [
        make_joint_row("joint_commands", t, [g] * 2, grippers) for t, g in [(15, 1), (30, 0.5)]
    ]

    episode = read_rows(tmp_path, rows)

    assert episode.actions_rad[:, GRIPPERS[0]].tolist() == [0] * 15 + [1] * 15 + [0.5] * 10
    assert get_held_ticks(episode) == []


def test_pause_in_commands_sent_on_change_is_no_gap(tmp_path):
    positions = np.interp(TICKS, [0, 15, 25, 39], [0, 0.15, 0.15, 0.29])
    rows = plain(TICKS, topics.IMAGES)
    rows += [make_joint_row("joint_states", t, [positions[t]] * 12) for t in TICKS]
    moving_ticks = [*range(16), *range(26, 40)]
    rows += [make_joint_row("joint_commands", t, [positions[t]] * 12) for t in moving_ticks]

    assert get_held_ticks(read_rows(tmp_path, rows)) == []


@pytest.mark.parametrize(
    ("command_ticks", "expected_held_ticks"),
    [
        ([*range(10), *range(20, 40)], range(11, 20)),
        (range(30), range(31, 40)),
        (range(5), range(6, 40)),
    ],
    ids=["resumes_with_a_jump", "stops_late", "stops_early_and_the_arm_moves_on"],
)
def test_lost_commands_are_a_gap(tmp_path, command_ticks, expected_held_ticks):
    rows = plain(TICKS, SENSORS) + plain(command_ticks, [topics.JOINT_COMMANDS])

    episode = read_rows(tmp_path, rows)

    assert get_held_ticks(episode) == list(expected_held_ticks)
    assert [gap.topic for gap in episode.notes.gaps] == ["/joint_commands"]


def test_short_trajectorys_action_is_its_last_point(tmp_path):
    rows = plain(TICKS, SENSORS)
    rows += [make_trajectory_row(t, [(0, t / 100), (100, 0.7), (200, 0.9)]) for t in TICKS]

    assert (read_rows(tmp_path, rows).actions_rad == 0.9).all()


def test_long_trajectorys_action_is_the_point_in_progress(tmp_path):
    rows = [*plain(TICKS, SENSORS), make_trajectory_row(0, [(0, 0.0), (500, 0.8), (1500, 0.4)])]

    episode = read_rows(tmp_path, rows)

    assert episode.actions_rad[:, 0].tolist() == [0.8] * 10 + [0.4] * 30
    assert get_held_ticks(episode) == []


def test_ticks_after_a_cancelled_trajectory_are_held_until_the_next(tmp_path):
    rows = plain(TICKS, SENSORS)
    points_by_tick = {0: [(50, 0.2)], 10: [], 15: [(50, 0.4)]}
    rows += [make_trajectory_row(*item) for item in points_by_tick.items()]

    assert get_held_ticks(read_rows(tmp_path, rows)) == list(range(10, 15))


@pytest.mark.parametrize(
    ("bad_row", "expected_cause"),
    [
        (make_joint_row("joint_states", 20, [np.nan] * 12), "not a finite number"),
        (make_joint_row("joint_states", 20, [0.2] * 11), "11 positions"),
        (make_joint_row("joint_states", 20, [5.0] * 12), "state of left_shoulder_pan is 5.00"),
        ((1000, "/joint_commands", JOINT_STATE, b"\0\1\0\0"), "damaged"),
        ((1000, "/camera/top/image_raw", "sensor_msgs/msg/Image", b""), "damaged"),
    ],
    ids=["nan", "short", "out_of_range", "truncated", "empty"],
)
def test_one_bad_message_is_one_held_tick_and_a_gap_with_its_cause(
    tmp_path, bad_row, expected_cause
):
    episode = read_rows(tmp_path, replace_row(plain(TICKS), bad_row))

    [gap] = episode.notes.gaps
    assert expected_cause in gap.cause
    assert gap.start_s == pytest.approx(1, abs=0.05)
    assert get_held_ticks(episode) == [20]
    assert episode.joints_rad.max() == pytest.approx(0.39)
    assert len(list(episode.frames)) == len(TICKS)


def test_truncated_jpeg_is_replaced_by_the_previous_frame(tmp_path):
    rows = plain(TICKS, EVERY_TICK[1:])
    for tick in TICKS:
        _, jpeg = cv2.imencode(".jpg", np.full((64, 64, 3), 5 * tick, np.uint8))
        jpeg = jpeg[:-20] if tick == 20 else jpeg
        data = message(COMPRESSED_IMAGE, get_stamp_ns(tick), format="jpeg", data=jpeg)
        rows.append((50 * tick, "/camera/top/image_raw/compressed", COMPRESSED_IMAGE, data))

    episode = read_rows(tmp_path, rows)

    assert get_held_ticks(episode) == [20]
    assert [images[0].mean() for images in episode.frames][19:22] == [95, 95, 105]


def test_topic_with_only_bad_messages_is_refused_with_the_cause(tmp_path):
    rows = plain(TICKS, SENSORS)
    rows += [make_joint_row("joint_commands", tick, [np.nan] * 12) for tick in TICKS]

    with pytest.raises(FoldbotError, match=r"no usable message on /joint_commands.*finite"):
        read_rows(tmp_path, rows)


def test_angles_with_another_zero_are_refused(tmp_path):
    rows = plain(TICKS, SENSORS)
    rows += [
        make_joint_row("joint_commands", tick, [0, 0, 2 + tick / 20, *[0] * 9]) for tick in TICKS
    ]

    with pytest.raises(FoldbotError, match=r"action of left_elbow_flex is 2\.20 rad"):
        read_rows(tmp_path, rows)


def test_radians_mapped_as_degrees_are_refused(tmp_path):
    with pytest.raises(FoldbotError, match="so they are radians"):
        read_rows(tmp_path, plain(TICKS), units="degrees")


def test_mapping_file_beside_a_bag_replaces_the_commands_mapping(tmp_path):
    (tmp_path / MAPPING_FILE).write_text("success: false")

    episode = read_rows(tmp_path, plain(TICKS), units="degrees", garment_type="pant_long")

    assert episode.joints_rad[10, 0] == pytest.approx(0.1)
    assert episode.outcome.success is False
    assert episode.outcome.garment_type == "pant_long"


def test_single_command_among_faster_ones_for_other_joints_is_not_skipped(tmp_path):
    rows = plain(TICKS, SENSORS)
    rows += [make_joint_row("joint_commands", t, [t / 100] * 11, JOINTS[:11]) for t in TICKS]
    for time_ms, positions, names in [(505, [0.7], JOINTS[11:]), (510, [0.1] * 11, JOINTS[:11])]:
        data = joints(positions, EPOCH_NS + time_ms * MS, names)
        rows.append((time_ms, "/joint_commands", JOINT_STATE, data))

    episode = read_rows(tmp_path, rows)

    assert episode.actions_rad[:, 11].tolist() == [0] * 10 + [0.7] * 30
