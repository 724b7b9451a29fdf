"""A pair of arms in radians, over LeRobot's SO-101 classes and calibration files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import numpy as np

from fold_core.errors import FoldbotError
from fold_core.robot import ARM_JOINTS, GRIPPERS, JOINTS, SIDES
from fold_core.units import Units
from fold_hw_so101 import devices
from fold_hw_so101.calibration import (
    DEGREES_PER_TICK,
    find_impossible_ranges,
    find_incomplete_ranges,
)
from fold_hw_so101.devices import Role
from fold_hw_so101.rig import ArmPair, port_problem
from fold_hw_so101.servo_bus import TRANSFER_ERRORS, ServoControl, SynchronizedBus

_ALARMS = {0: "voltage", 1: "encoder", 2: "temperature", 3: "current", 5: "overload"}
_TORQUE_ATTEMPT_COUNT = 4
_MAX_RANGE_EXCESS_RAD = 0.15  # an end stop flexes, and a sweep may end a little short of it


class BusError(FoldbotError):
    """A transfer failed. It may be a passing fault."""


@dataclass(frozen=True)
class ArmsState:
    """One reading of all 12 servos. Each array is (12,), in the order of JOINTS."""

    joints_rad: np.ndarray
    load: np.ndarray  # as a signed fraction of the maximum effort
    temperature_c: np.ndarray
    alarms: dict[str, str]  # by joint name; only those that have one

    def alarm_report(self) -> str:
        alarms = "; ".join(f"{joint} reports {alarm}" for joint, alarm in self.alarms.items())
        return f"{alarms}. Free it, support the arm, and switch its power off and on"


class Arms:
    def __init__(self, role: Role, pair: ArmPair) -> None:
        self.role, self._pair, self._devices = role, pair, {}
        for side in SIDES:
            try:
                self._devices[side] = devices.device(role, pair, side)
            except (FoldbotError, OSError) as error:
                raise FoldbotError(
                    f"the {side} {role}'s calibration is unreadable ({error}). "
                    + self._calibrate(side)
                ) from error

    def connect(self) -> None:
        """Open both buses and check them, changing nothing: a holding arm goes on holding."""
        self.close()
        for side, device in self._devices.items():
            if problem := port_problem(getattr(self._pair, side)):
                raise FoldbotError(f"{side} {self.role}: {problem}")
            if not device.calibration:
                raise FoldbotError(
                    f"{device.calibration_fpath} is missing. {self._calibrate(side)}"
                )
            self._raise_for_calibration(side, find_impossible_ranges(device.calibration))
            try:
                device.bus.connect()
            except TRANSFER_ERRORS as error:
                cause = " ".join(str(error).split()).partition("Full expected")[0]
                raise BusError(
                    f"{side} {self.role}: {cause} Check its power supply and cables, and that no "
                    "other program has the port"
                ) from None
            with self._transfer(side) as bus:
                if not bus.transact(lambda: bus.is_calibrated):
                    raise FoldbotError(
                        f"the {side} {self.role}'s servos do not match {device.calibration_fpath}. "
                        f"Are two ports swapped in the rig file? If not: {self._calibrate(side)}"
                    )

    def check_calibration(self) -> None:
        """Raise if a range was swept only in part, or a joint stands outside its range."""
        for side, device in self._devices.items():
            self._raise_for_calibration(side, find_incomplete_ranges(device.calibration))
        self._check_within_range(self.read_rad())

    def close(self) -> None:
        """Torque stays as it is."""
        for device in self._devices.values():
            device.bus.disconnect(disable_torque=False)

    @property
    def calibration(self) -> dict[str, dict[str, int]]:
        return {
            f"{side}_{joint}": asdict(device.calibration[joint])
            for side, device in self._devices.items()
            for joint in ARM_JOINTS
        }

    @property
    def range_rad(self) -> np.ndarray:
        """The calibrated ends of each joint, (2, 12)."""
        spans = np.array(
            [each["range_max"] - each["range_min"] for each in self.calibration.values()]
        )
        ends = np.outer((-0.5, 0.5), spans * DEGREES_PER_TICK)
        ends[:, GRIPPERS] = [[0], [100]]
        return Units.DEGREES.to_radians(ends)

    def read_state(self) -> ArmsState:
        states = []
        for side in SIDES:
            with self._transfer(side) as bus:
                states += bus.read_states()
        positions, load, temperature_c, _ = np.array(states).T
        alarms = {
            joint: _describe_alarms(state.alarm_bits)
            for joint, state in zip(JOINTS, states, strict=True)
            if state.alarm_bits
        }
        return ArmsState(Units.DEGREES.to_radians(positions), load, temperature_c, alarms)

    def read_rad(self) -> np.ndarray:
        return self.read_state().joints_rad

    def probe_rad(self) -> np.ndarray:
        """Read each servo separately. One that does not answer is NaN, and costs 50 ms."""
        states = [self._devices[side].bus.probe(joint) for side in SIDES for joint in ARM_JOINTS]
        positions = [state.position if state else np.nan for state in states]
        return Units.DEGREES.to_radians(np.array(positions))

    def write_rad(self, goal_rad: np.ndarray) -> None:
        """A joint that is NaN in `goal_rad` (12,) keeps its goal."""
        goals = Units.DEGREES.from_radians(goal_rad).reshape(len(SIDES), -1).tolist()
        for side, arm_goals in zip(SIDES, goals, strict=True):
            pairs = zip(ARM_JOINTS, arm_goals, strict=True)
            if by_joint := {joint: goal for joint, goal in pairs if not np.isnan(goal)}:
                with self._transfer(side) as bus:
                    bus.sync_write("Goal_Position", by_joint)

    def engage(self) -> np.ndarray:
        """Turn torque on without moving. Returns the pose that is now held."""
        state = self.read_state()
        if state.alarms:
            raise FoldbotError(state.alarm_report())
        self._check_within_range(state.joints_rad)
        had_torque = [control.has_torque for control in self._read_controls()]
        self.write_rad(state.joints_rad)  # or the servos would leap to the last run's goal
        # Nothing acknowledges that write, so read it back.
        stored_goals = np.array([control.goal for control in self._read_controls()])
        if abs(Units.DEGREES.to_radians(stored_goals) - state.joints_rad).max() > 0.01:
            raise BusError("the servos did not take the goal that keeps them still. Try again")
        for side, arm_had_torque in zip(SIDES, np.split(np.array(had_torque), 2), strict=True):
            with self._transfer(side) as bus:
                # LeRobot's set-up starts by disabling torque, which would drop a holding arm.
                if not arm_had_torque.any():
                    bus.transact(self._devices[side].configure)
                bus.transact(bus.enable_torque, _TORQUE_ATTEMPT_COUNT)
        return state.joints_rad

    def limp_servos(self) -> list[str]:
        pairs = zip(JOINTS, self._read_controls(), strict=True)
        return [joint for joint, control in pairs if not control.has_torque]

    def relax(self) -> None:
        for side in SIDES:
            with self._transfer(side) as bus:
                bus.transact(bus.disable_torque, _TORQUE_ATTEMPT_COUNT)

    def _read_controls(self) -> list[ServoControl]:
        controls = []
        for side in SIDES:
            with self._transfer(side) as bus:
                controls += bus.read_controls()
        return controls

    @contextmanager
    def _transfer(self, side: str) -> Iterator[SynchronizedBus]:
        try:
            yield self._devices[side].bus
        except TRANSFER_ERRORS as error:
            raise BusError(f"the {side} {self.role}'s bus: {error}") from None

    def _check_within_range(self, joints_rad: np.ndarray) -> None:
        """A servo clamps its goal to its range, so it would jump there when torque goes on."""
        excess_rad = abs(joints_rad - joints_rad.clip(*self.range_rad)).reshape(len(SIDES), -1)
        for side, arm_excess_rad in zip(SIDES, excess_rad, strict=True):
            problems = [
                f"{joint} stands {np.degrees(angle_rad):.0f} degrees outside its calibrated range"
                for joint, angle_rad in zip(ARM_JOINTS, arm_excess_rad, strict=True)
                if angle_rad > _MAX_RANGE_EXCESS_RAD
            ]
            self._raise_for_calibration(side, problems)

    def _raise_for_calibration(self, side: str, problems: list[str]) -> None:
        if problems:
            raise FoldbotError(
                f"{side} {self.role}: {'; '.join(problems)}. {self._calibrate(side)}"
            )

    def _calibrate(self, side: str) -> str:
        flag = "--robot" if self.role == "follower" else "--teleop"
        folder = self._pair.calibration_dir
        return (
            f"Run: lerobot-calibrate {flag}.type=so101_{self.role} "
            f"{flag}.port={getattr(self._pair, side)} {flag}.id={self._pair.id}_{side}"
            + (f" {flag}.calibration_dir={folder}" if folder else "")
        )


def _describe_alarms(alarm_bits: int) -> str:
    names = [name for bit, name in _ALARMS.items() if alarm_bits >> bit & 1]
    return " and ".join(names) or "unknown"
