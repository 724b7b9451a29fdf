"""Bags for tests: ours as the recorder writes them, and others' as rosbags' own writer does."""

import numpy as np
from rosbags.rosbag2 import CompressionFormat, StoragePlugin, Writer

from fold_core import topics
from fold_core.episode import Episode, Notes, Outcome, unknown
from fold_core.robot import JOINTS
from fold_dagger.message_types import RECORDED, typestore
from fold_dagger.recording import EVERY_TICK

STORE = typestore()
TICK_NS = 33_333_333
EPOCH_NS, MS = 1_700_000_000 * 10**9, 10**6


def message(kind, stamp_ns=0, **fields):
    make = STORE.types
    header = make["std_msgs/msg/Header"](
        make["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9)), ""
    )
    return STORE.serialize_cdr(make[kind](header=header, **fields), kind)


def image(pixels, stamp_ns=0, encoding="rgb8"):
    height, width, size = pixels.shape
    shape = {"height": height, "width": width, "step": size * width, "is_bigendian": 0}
    return message(
        "sensor_msgs/msg/Image", stamp_ns, encoding=encoding, data=pixels.ravel(), **shape
    )


def joints(values, stamp_ns=0, names=JOINTS):
    rest = {"velocity": np.empty(0), "effort": np.empty(0)}
    return message(
        "sensor_msgs/msg/JointState",
        stamp_ns,
        name=list(names),
        position=np.array(values, float),
        **rest,
    )


def cdr(topic, tick, stamp_ns=None):
    """Every pixel is the tick, and every joint a hundredth of it."""
    stamp_ns = tick * TICK_NS if stamp_ns is None else stamp_ns
    if topic in topics.IMAGES:
        return image(np.full((16, 16, 3), tick, np.uint8), stamp_ns)
    return joints([tick / 100] * 12, stamp_ns)


def record(path, rows, storage=StoragePlugin.MCAP, compression=None):
    """`rows` are (milliseconds, topic, type, CDR)."""
    writer, connections = Writer(path, version=9, storage_plugin=storage), {}
    if compression:
        writer.set_compression(compression, CompressionFormat.ZSTD)
    with writer:
        for time_ms, topic, kind, data in sorted(rows, key=lambda row: row[0]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=STORE)
            writer.write(connections[topic], EPOCH_NS + round(time_ms * MS), data)
    return path


def plain(ticks, names=EVERY_TICK, prefix="/"):
    return [
        (50 * t, prefix + name, RECORDED[name], cdr(name, t, EPOCH_NS + 50 * t * MS))
        for t in ticks
        for name in names
    ]


def ticks_in(tick):
    """Which ticks the parts of one that was read came from."""
    return {
        *np.ravel(tick.images()).tolist(),
        *np.rint(100 * np.r_[tick.joints_rad(), tick.command_rad()]),
    }


def station_episode(length=40, success=True, taken_over=slice(20, 30), seed=0):
    """Of a real rig: no keypoints. The two ticks before a takeover are a hand-over."""
    rng, intervention = np.random.default_rng(seed), np.zeros(length, bool)
    intervention[taken_over] = True
    joints_rad = (0.01 * rng.standard_normal((length, 12))).cumsum(0)
    return Episode(
        outcome=Outcome(garment_type="top_short", success=success, steps=length),
        rate_hz=20,
        frames=[
            [np.full((24, 32, 3), (4 * t, 60 * c, 200 * success), np.uint8) for c in range(3)]
            for t in range(length)
        ],
        joints_rad=joints_rad,
        actions_rad=joints_rad + 0.02,
        intervention=intervention,
        held=np.roll(intervention, -2) & ~intervention,
        keypoints_m=unknown(length, 6, 3),
        predictions=rng.uniform(0.2, 0.8, (length, 2)),
        notes=Notes(strategy="station"),
    )
