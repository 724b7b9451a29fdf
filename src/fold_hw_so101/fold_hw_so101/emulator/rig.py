"""A whole emulated rig: four buses and three cameras, with the rig file and calibration for them.

It has no physics of its own. Whoever runs it passes in joint angles and camera frames.
"""

from pathlib import Path

import numpy as np
import yaml

from fold_core.arm import HOME_RAD, LINKS
from fold_core.errors import FoldbotError
from fold_core.files import replacing, write_json
from fold_core.robot import ARM_JOINTS, CAMERAS, JOINTS, SIDES
from fold_core.units import Units
from fold_hw_so101.emulator import servos
from fold_hw_so101.emulator.cameras import CameraServer
from fold_hw_so101.rig import RIG_FILE, Rig, both_arms_rad

CAMERA_FPS = 30
PARK_RAD = both_arms_rad(Rig.model_fields["park_pose"].default)

_LEADER_SPEED_RAD_S = 5
_REPLY_DELAY_S = 0.08
_ROLES = ("follower", "leader")
# For each fault, what it can be aimed at.
FAULTS = {
    "garble": SIDES,  # the next three replies on that follower's bus
    "delay": SIDES,  # the next three replies, each by longer than the driver waits
    "stray": SIDES,  # the next three replies each follow a copy of the previous one
    "unplug": SIDES,
    "silence": JOINTS,
    "jam": JOINTS,
    "overload": JOINTS,
    "overheat": JOINTS,
    "freeze": CAMERAS,
    "slow": CAMERAS,
    "clear": ("",),
}


class EmulatedRig:
    def __init__(self, folder: Path, image_size: tuple[int, int]) -> None:
        self.path = folder / RIG_FILE
        self.buses = {(role, side): _bus(folder, role, side) for role in _ROLES for side in SIDES}
        self.followers, self.leaders = (
            [servo for side in SIDES for servo in self.buses[role, side].servos] for role in _ROLES
        )
        self.cameras = [CameraServer(name) for name in CAMERAS]
        for servo, angle_rad in zip(
            self.followers + self.leaders, np.tile(PARK_RAD, 2), strict=True
        ):
            servo.advance(angle_rad, 0)
        shape = {"width": image_size[0], "height": image_size[1], "fps": CAMERA_FPS}
        rig: dict[str, object] = {
            f"{role}s": {"id": role, "calibration_dir": str(folder)}
            | {side: str(self.buses[role, side].port) for side in SIDES}
            for role in _ROLES
        }
        rig["cameras"] = {
            each.name: {"kind": "zmq", "device": each.address, **shape} for each in self.cameras
        }
        rig["start_pose"] = Units.DEGREES.from_radians(HOME_RAD)[:6].round(2).tolist()
        with replacing(self.path) as draft:
            draft.write_text(yaml.safe_dump(rig))

    def advance(self, joints_rad: np.ndarray, elapsed_s: float) -> np.ndarray:
        """Take the followers' (12,) angles, and return where their motors drive them."""
        for servo in self.leaders:  # they touch nothing, and simply go where they are driven
            step_rad = _LEADER_SPEED_RAD_S * elapsed_s
            gap_rad = (servo.goal_rad - servo.angle_rad) * servo.is_powered
            servo.advance(servo.angle_rad + min(max(gap_rad, -step_rad), step_rad), 0)
        pairs = zip(self.followers, joints_rad.tolist(), strict=True)
        return np.array([servo.advance(angle_rad, elapsed_s) for servo, angle_rad in pairs])

    def move_leaders(self, joints_rad: np.ndarray) -> None:
        """An operator's hands. They move only the joints that are limp."""
        for servo, angle_rad in zip(self.leaders, joints_rad.tolist(), strict=True):
            if not servo.is_powered:
                servo.advance(angle_rad, 0)

    def show(self, images: list[np.ndarray]) -> None:
        for camera, pixels in zip(self.cameras, images, strict=True):
            camera.send(pixels)

    def inject(self, fault: str, target: str = "") -> None:
        if target not in FAULTS.get(fault, ()):
            choices = (
                f"{fault} takes one of {FAULTS[fault]}"
                if fault in FAULTS
                else f"use {', '.join(FAULTS)}"
            )
            raise FoldbotError(f"cannot inject '{fault}' into '{target}': {choices}")
        match fault:
            case "garble":
                self.buses["follower", target].replies_to_garble = 3
            case "delay":
                self.buses["follower", target].reply_delays_s.extend([_REPLY_DELAY_S] * 3)
            case "stray":
                self.buses["follower", target].replies_to_repeat = 3
            case "unplug":
                self.buses["follower", target].unplug()
            case "silence":
                self.servo(target).is_silent = True
            case "jam":
                self.servo(target).is_jammed = True
            case "overload":
                self.servo(target).registers[servos.STATUS] |= servos.OVERLOAD_BIT
            case "overheat":
                self.servo(target).registers[servos.TEMPERATURE] = 65
            case "freeze" | "slow":
                self.cameras[CAMERAS.index(target)].keep_every = 0 if fault == "freeze" else 2
            case "clear":
                self._clear()

    def servo(self, joint: str) -> servos.Servo:
        return self.followers[JOINTS.index(joint)]

    def close(self) -> None:
        self.path.unlink(missing_ok=True)
        for bus in self.buses.values():
            bus.unplug()
        for camera in self.cameras:
            camera.close()

    def _clear(self) -> None:
        for bus in self.buses.values():
            bus.plug_in()
        for camera in self.cameras:
            camera.keep_every = 1
        for servo in self.followers:
            if servo.registers[
                servos.STATUS
            ]:  # an alarm ends with a power cycle, and torque with it
                servo.registers[servos.TORQUE] = servo.registers[servos.STATUS] = 0
            servo.is_silent = servo.is_jammed = False
            servo.registers[servos.TEMPERATURE] = 35


def _bus(folder: Path, role: str, side: str) -> servos.ServoBus:
    """One arm's servos, and a calibration file that matches them."""
    chain, calibration = [], {}
    for servo_id, (joint, link) in enumerate(zip(ARM_JOINTS, LINKS, strict=True), 1):
        servo = servos.Servo(servo_id, link.limits_rad, centred=joint != "gripper")
        # As on real arms, no two have the same offsets, so that swapped ports are noticed.
        offset = 100 * _ROLES.index(role) + 10 * SIDES.index(side) + servo_id
        servo.put(servos.HOMING, offset)
        ends = {
            "range_min": servo.word(servos.MIN_LIMIT),
            "range_max": servo.word(servos.MAX_LIMIT),
        }
        calibration[joint] = {"id": servo_id, "drive_mode": 0, "homing_offset": offset, **ends}
        chain.append(servo)
    write_json(folder / f"{role}_{side}.json", calibration)
    return servos.ServoBus(folder / f"{role}_{side}", chain)
