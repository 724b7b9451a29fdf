"""The rig file: which arms and cameras there are, and the limits that the driver enforces."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from fold_core.config import Config
from fold_core.errors import FoldbotError
from fold_core.units import Units

RIG_FILE = "rig.yaml"

type _Path = Annotated[Path, AfterValidator(Path.expanduser)]
# One arm in LeRobot's units: five joints in degrees, then the gripper from 0 to 100.
type Pose = Annotated[tuple[float, ...], Field(min_length=6, max_length=6)]


def default_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "foldbot" / RIG_FILE


def both_arms_rad(pose: Pose) -> np.ndarray:
    return Units.DEGREES.to_radians(np.tile(pose, 2))


class ArmPair(Config):
    id: str
    """The calibration files are `<id>_left.json` and `<id>_right.json`."""
    left: _Path
    right: _Path
    calibration_dir: _Path | None = None
    """LeRobot's own folder, unless this is set."""


class Camera(Config):
    kind: Annotated[Literal["usb", "realsense", "zmq"], BeforeValidator(lambda v: str(v).lower())]
    device: str
    """A /dev/v4l path, a RealSense serial number, or a ZMQ server's host:port."""
    width: PositiveInt = 640
    height: PositiveInt = 480
    fps: PositiveInt = 30
    upside_down: bool = False


class Cameras(Config):
    top: Camera
    left_wrist: Camera
    right_wrist: Camera


class Limits(Config):
    speed_rad_s: Annotated[float, Field(gt=0, le=6)] = 4.5
    gentle_speed_rad_s: Annotated[float, Field(gt=0, le=2)] = 0.8
    """For parking, for going to the start, and at the beginning of every first move."""
    gripper_squeeze_rad: Annotated[float, Field(gt=0, le=0.2)] = 0.04
    """How far past a blocked jaw its goal may lie. A servo's effort grows with that distance."""
    command_age_s: Annotated[float, Field(gt=0, le=1)] = 0.15
    frame_age_s: Annotated[float, Field(gt=0, le=1)] = 0.15
    bus_silence_s: Annotated[float, Field(gt=0, le=5)] = 0.5
    """The arms hold during a bus fault. One that lasts this long also ends the attempt."""


class Geometry(Config):
    """Two parallel followers on one level surface. The driver's collision limits use this."""

    base_spacing_m: Annotated[float, Field(ge=0.1, le=2)] = 0.46
    table_height_m: Annotated[float, Field(ge=-1, le=0.05)] = 0.0
    """Relative to the underside of the bases: negative if they stand on risers."""
    table_tolerance_m: Annotated[float, Field(ge=0, le=0.2)] = 0.03
    """How far below the table a goal may lie, to allow for a grasp and for calibration error."""
    arm_tolerance_m: Annotated[float, Field(ge=-0.1, le=0.06)] = 0.005
    """How far the goals of the two arms may overlap. A negative value keeps a gap."""


class Station(Config):
    """A rig file as the leaders read it. To drive a simulator, it needs nothing but them."""

    rate_hz: Annotated[int, Field(ge=5, le=60)] = 20
    followers: ArmPair | None = None
    leaders: ArmPair | None = None
    cameras: Cameras | None = None
    limits: Limits = Limits()
    geometry: Geometry = Geometry()
    park_pose: Pose = (0, -97, 88, 58, 0, 10)
    start_pose: Pose | None = None
    """Where the arms go before each attempt: the park pose, unless this is set."""

    @classmethod
    def find(cls, path: Path | None) -> Self:
        if path is None and not default_path().exists():
            raise FoldbotError(
                f"there is no rig file at {default_path()}. Plug in the arms and cameras and run "
                "`foldbot doctor --write-rig`, or rehearse with no hardware: robot:=emulated"
            )
        return cls.load(path or default_path())


class Rig(Station):
    followers: ArmPair
    cameras: Cameras

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        pairs = [pair for pair in (self.followers, self.leaders) if pair]
        devices = [os.path.realpath(port) for pair in pairs for port in (pair.left, pair.right)]
        devices += [
            os.path.realpath(c.device) if c.kind == "usb" else c.device for _, c in self.cameras
        ]
        if twice := [device for device in devices if devices.count(device) > 1]:
            raise ValueError(f"{twice[0]} is named twice")
        if slow := [name for name, camera in self.cameras if camera.fps < self.rate_hz]:
            raise ValueError(f"cameras.{slow[0]}.fps is below rate_hz")
        return self


def port_problem(port: Path) -> str | None:
    """What keeps a serial port or a camera from being opened, and the remedy."""
    if not port.exists():
        return (
            f"{port} does not exist. Plug it in, or correct the rig file: "
            "`foldbot doctor` lists what is attached"
        )
    if not os.access(port, os.R_OK | os.W_OK):
        remedy = f"sudo usermod -aG {port.group()} $USER"
        return f"no permission to open {port}. Run `{remedy}` and log in again"
    return None
