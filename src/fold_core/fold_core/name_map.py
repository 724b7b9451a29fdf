"""Says which of someone else's topics, columns and joints are ours, and what their data omits."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from fold_core import topics
from fold_core.config import Config
from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType
from fold_core.robot import CAMERAS, JOINTS
from fold_core.units import Units

MAPPING_FILE = "foldbot_mapping.yaml"
# A trajectory up to this long is a setpoint, and its action is its goal. A longer one is a path,
# and each of its points is the goal in turn.
_MAX_SETPOINT_DURATION_NS = 5 * 10**8


def _camera(name: str) -> str:
    if name.lower() not in CAMERAS:
        raise ValueError(f"'{name}' is not one of {', '.join(CAMERAS)}")
    return name.lower()


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


class JointTopic(Config):
    topic: str
    prefix: str = ""
    """Put before each joint's name, such as `left_` where each arm has a topic of its own."""
    order: tuple[str, ...] = ()
    """The names of the values, for a message that carries none."""


class NameMap(Config):
    cameras: dict[Annotated[str, AfterValidator(_camera)], str] = {}
    """Each one's topic in a bag, or its key in a dataset."""
    upside_down: tuple[Annotated[str, AfterValidator(_camera)], ...] = ()
    states: tuple[JointTopic, ...] = (JointTopic(topic=topics.JOINT_STATES),)
    commands: tuple[JointTopic, ...] = (JointTopic(topic=topics.JOINT_COMMANDS),)
    joints: dict[str, Annotated[str, BeforeValidator(_lower)]] = {}
    """Their name, then ours."""
    units: Annotated[Units | None, BeforeValidator(_lower)] = None
    rate_hz: Annotated[int, Field(ge=1, le=240)] | None = None
    """Of the grid that a bag is sampled on. By default its own rate, or its cameras'."""
    garment_type: Annotated[GarmentType | None, BeforeValidator(_lower)] = None
    success: bool | None = None
    """This and the type apply to the episodes that do not say."""

    @field_validator("states", "commands", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        listed = given if isinstance(given, list | tuple) else [given]
        return [{"topic": each} if isinstance(each, str) else each for each in listed]

    @field_validator("joints")
    @classmethod
    def _to_our_joints(cls, joints: dict[str, str]) -> dict[str, str]:
        if strange := [name for name in joints.values() if name not in JOINTS]:
            raise ValueError(f"'{strange[0]}' is not one of {', '.join(JOINTS)}")
        if len(set(joints.values())) < len(joints):
            raise ValueError("two names are mapped to one joint")
        return joints

    @property
    def camera_topics(self) -> list[str]:
        return [self.cameras.get(*named) for named in zip(CAMERAS, topics.IMAGES, strict=True)]

    def for_source(self, *directories: Path) -> "NameMap":
        """Return the mapping in the first of `directories` that has one, or else this mapping.

        This mapping's `garment_type` and `success` remain the defaults.
        """
        for directory in directories:
            if (path := directory / MAPPING_FILE).is_file():
                own = NameMap.load(path)
                defaults = {
                    name: getattr(self, name)
                    for name in ("garment_type", "success")
                    if getattr(own, name) is None
                }
                return own.model_copy(update=defaults)
        return self

    def read_names(self, source: JointTopic, message: Any) -> list[str]:
        """Return the names of the message's values, renamed to our joints where they map."""
        names = getattr(message, "name", None) or getattr(message, "joint_names", None)
        return self.ours(names or source.order, source.prefix)

    def read_waypoints(
        self, source: JointTopic, message: Any
    ) -> dict[str, list[tuple[int, float]]]:
        """Return (offset_ns, position) pairs, in `units`, for each of our joints in `message`.

        Other joints are ignored, as is a JointState that holds only velocities or efforts.
        """
        points = _read_points(message)
        if hasattr(message, "effort") and not len(message.position):
            return {}
        names = self.read_names(source, message)
        if not names:
            raise FoldbotError("its values have no names: set `order` in a mapping")
        indices = {name: index for index, name in enumerate(names) if name in JOINTS}
        waypoints: dict[str, list[tuple[int, float]]] = {joint: [] for joint in indices}
        for offset_ns, positions in points if indices else ():
            if len(positions) != len(names):
                raise FoldbotError(f"{len(names)} joint names came with {len(positions)} positions")
            for joint, index in indices.items():
                if not math.isfinite(position := float(positions[index])):
                    raise FoldbotError(f"the position of {joint} is not a finite number")
                waypoints[joint].append((offset_ns, position))
        return waypoints

    def read_positions(self, source: JointTopic, message: Any) -> dict[str, float]:
        """Return the final position, in `units`, of each of our joints in `message`."""
        waypoints = self.read_waypoints(source, message)
        return {joint: points[-1][1] for joint, points in waypoints.items()}

    def upright(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        named = zip(CAMERAS, images, strict=True)
        return [each[::-1, ::-1] if name in self.upside_down else each for name, each in named]

    def ours(self, names: Sequence[str], prefix: str = "") -> list[str]:
        """LeRobot's `.pos` is dropped."""
        theirs = [prefix + name for name in names]
        return [self.joints.get(name, name.removesuffix(".pos")) for name in theirs]


def _read_points(message: Any) -> list[tuple[int, Sequence[float]]]:
    """Return (offset_ns, positions) for each point that a tick may take as its value."""
    if hasattr(message, "position") and hasattr(message, "name"):
        return [(0, message.position)]
    if hasattr(message, "layout"):
        return [(0, message.data)]
    if not (hasattr(message, "points") and hasattr(message, "joint_names")):
        raise FoldbotError("it is no JointState, JointTrajectory or Float64MultiArray")
    if not message.points:
        raise FoldbotError("a JointTrajectory with no points cancelled the command")
    points = [
        (point.time_from_start.sec * 10**9 + point.time_from_start.nanosec, point.positions)
        for point in message.points
    ]
    return points if points[-1][0] > _MAX_SETPOINT_DURATION_NS else points[-1:]
