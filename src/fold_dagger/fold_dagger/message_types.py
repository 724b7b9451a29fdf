"""The types of the messages in our bags, known with no ROS installed."""

import functools
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

from rosbags.serde import SerdeError
from rosbags.typesys import (
    Stores,
    TypesysError,
    get_types_from_idl,
    get_types_from_msg,
    get_typestore,
)
from rosbags.typesys.store import Typestore

from fold_core import topics
from fold_core.errors import FoldbotError

RECORDED = {
    **dict.fromkeys(topics.IMAGES, "sensor_msgs/msg/Image"),
    **dict.fromkeys(topics.CAMERA_INFOS, "sensor_msgs/msg/CameraInfo"),
    topics.JOINT_STATES: "sensor_msgs/msg/JointState",
    topics.JOINT_COMMANDS: "sensor_msgs/msg/JointState",
    topics.COMMAND_STATUS: "fold_msgs/msg/CommandStatus",
    topics.DRIVING: "fold_msgs/msg/Driving",
    topics.CHUNK: "fold_msgs/msg/Chunk",
    topics.PREDICTION: "fold_msgs/msg/Prediction",
    topics.GARMENT_STATE: "fold_msgs/msg/GarmentState",
    topics.EVENTS: "fold_msgs/msg/EpisodeEvent",
}


class Kind(NamedTuple):
    """What a bag stores about the messages of one topic."""

    name: str
    definition: bytes
    hash: str
    language: str = "ros2msg"
    qos: str = "[]"  # YAML
    serialization: str = "cdr"


@functools.cache
def typestore() -> Typestore:
    store = get_typestore(Stores.ROS2_JAZZY)
    for path in (Path(__file__).resolve().parent / "msg").glob("*.msg"):  # a link to fold_msgs
        store.register(get_types_from_msg(path.read_text(), f"fold_msgs/msg/{path.stem}"))
    return store


@functools.cache
def recorded_kinds() -> dict[str, Kind]:
    """By topic, without the rig's namespace, so that a bag plays back into any rig."""
    return {f"/{topic}": describe_type(name) for topic, name in RECORDED.items()}


@functools.cache
def describe_type(name: str) -> Kind:
    store = typestore()
    definition, _ = store.generate_msgdef(name, ros_version=2)
    return Kind(name, definition.encode(), store.hash_rihs01(name))


@functools.cache
def _load_typestore(kind: Kind) -> Typestore | None:
    """Return a store that knows `kind`, by the bag's own definition if it is not a standard one.

    fold_msgs may have changed since the bag was recorded.
    """
    is_known = kind.name in typestore().types
    if is_known and not (kind.name.startswith("fold_msgs/") and kind.definition):
        return typestore()
    store = get_typestore(Stores.EMPTY)
    try:
        text = kind.definition.decode()
        if kind.language == "ros2idl":
            for section in filter(None, re.split(r"={80}\nIDL: .*\n", text)):
                store.register(get_types_from_idl(section))
        else:
            store.register(get_types_from_msg(text, kind.name))
    except (TypesysError, ValueError):
        return None
    return store if text else None


def deserialize_message(data: bytes, kind: Kind) -> Any:
    if kind.serialization != "cdr" or (store := _load_typestore(kind)) is None:
        raise FoldbotError(f"the bag has no CDR definition of '{kind.name}'")
    try:
        return store.deserialize_cdr(data, kind.name)
    except (SerdeError, AssertionError, LookupError, ValueError, struct.error) as error:
        raise FoldbotError(f"a message is damaged: {error}") from None


@functools.cache
def has_sample_stamp(kind: Kind) -> bool:
    """Whether the type starts with a header whose stamp is the time of its data.

    A JointTrajectory's stamp is when it should start, and is usually zero.
    """
    store = _load_typestore(kind)
    field_names = [name for name, _ in store.fielddefs[kind.name][1]] if store else []
    return field_names[:1] == ["header"] and "points" not in field_names
