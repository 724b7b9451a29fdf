"""LeRobot's SO-101 classes, set up so that they neither guess units nor drop an arm."""

from pathlib import Path
from typing import Any, Literal

from lerobot.motors import MotorCalibration
from lerobot.robots.so_follower import SOFollower, SOFollowerRobotConfig
from lerobot.teleoperators.so_leader import SOLeader, SOLeaderTeleopConfig

from fold_core.config import Config
from fold_core.files import read_json
from fold_hw_so101.rig import ArmPair
from fold_hw_so101.servo_bus import SynchronizedBus

type Role = Literal["follower", "leader"]


class _Servo(Config):
    id: int
    drive_mode: int
    homing_offset: int
    range_min: int
    range_max: int


class _Calibration(Config):
    shoulder_pan: _Servo
    shoulder_lift: _Servo
    elbow_flex: _Servo
    wrist_flex: _Servo
    wrist_roll: _Servo
    gripper: _Servo


class _ReadsLikeOurFiles:
    """LeRobot's own reader fails on a byte-order mark, and does not name a mistyped key."""

    calibration_fpath: Path

    def _load_calibration(self, fpath: Path | None = None) -> None:
        path = fpath or self.calibration_fpath
        servos = _Calibration.parse(read_json(path), path)
        self.calibration = {joint: MotorCalibration(**dict(servo)) for joint, servo in servos}


class _Follower(_ReadsLikeOurFiles, SOFollower): ...


class _Leader(_ReadsLikeOurFiles, SOLeader): ...


def device(role: Role, pair: ArmPair, side: str) -> Any:
    # Degrees are asked for outright: LeRobot's default has changed between releases.
    shared: dict[str, Any] = {
        "id": f"{pair.id}_{side}",
        "port": str(getattr(pair, side)),
        "calibration_dir": pair.calibration_dir,
        "use_degrees": True,
    }
    arm: Any
    if role == "leader":
        arm = _Leader(SOLeaderTeleopConfig(**shared))
    else:
        # Otherwise even garbage collection would drop the arm.
        arm = _Follower(SOFollowerRobotConfig(**shared, disable_torque_on_disconnect=False))
    arm.bus = SynchronizedBus(arm.bus.port, arm.bus.motors, arm.calibration)
    return arm
