"""The rules between any command and the servos. Time is passed in; no hardware is known here.

The goal advances only when a command is accepted or a move through waypoints is in progress, so
the arms hold by default, whatever has stopped: the sender, a camera or the bus. During a hold, a
goal that is ahead of its joint is reset to the measured angle, so that no force is stored.
"""

from enum import StrEnum

import numpy as np

from fold_core.errors import FoldbotError
from fold_core.robot import GRIPPERS, HOLD_TIMEOUT_S, JOINTS
from fold_hw_so101 import collision
from fold_hw_so101.rig import Geometry, Limits

# A joint this close to its goal keeps that goal at a stop. Resetting it would only let it sag.
STOP_DEADBAND_RAD = 0.02

_IS_GRIPPER = np.isin(np.arange(len(JOINTS)), GRIPPERS)
# When commands merely pause, gravity's tracking error and a light grip are kept.
_PAUSE_DEADBAND_RAD = np.where(_IS_GRIPPER, np.inf, 0.1)
_PAUSE_S = 0.25  # after this long without motion, the speed ramp restarts
_RAMP_S = 0.5  # from the gentle speed to the full one
_RAMP_MAX_ERROR_RAD = 0.35  # the ramp advances only while the goal is this close to the command
_MAX_TRACKING_ERROR_RAD = 0.5
_BLOCKED_ERROR_RAD = 0.25
_STALL_TRAVEL_RAD = 0.01
_GRIPPER_STALL_S = 0.2
_ARRIVAL_TOLERANCE_RAD = 0.15
_MIN_SETTLING_S = 0.25
_MAX_SETTLING_S = 1.0
_CLOCK_TOLERANCE_S = 0.05


class Mode(StrEnum):
    WAITING = "waiting"  # not started yet, or parked
    ARMED = "armed"
    PAUSED = "paused"  # no command was accepted for HOLD_TIMEOUT_S; lasts until `resume` or `arm`
    PARKING = "parking"
    STOPPED = "stopped"  # this and FAULT last until the operator arms again
    FAULT = "fault"


class Guard:
    _waypoints_rad: list[np.ndarray]
    _move_start_s: float | None  # of the move to a pose that is in progress
    _progress_s: float | None  # the start of the hold timeout; None while idle
    _refusal: str | None  # why the last command was refused, if it was

    def __init__(
        self, range_rad: np.ndarray, limits: Limits, rate_hz: int, geometry: Geometry | None = None
    ) -> None:
        """`range_rad` is (2, 12): the lowest and highest angle of each joint.

        Without `geometry`, as for the leaders, there are no collision limits.
        """
        self.mode = Mode.WAITING
        self.reason = "not started"
        self.goal_rad: np.ndarray | None = None  # None while the servos have no goal from us
        self._range_rad = range_rad
        self._limits = limits
        self._geometry = geometry
        self._tick_s = 1 / rate_hz
        self._gentle_speed_rad_s = min(limits.gentle_speed_rad_s, limits.speed_rad_s)
        self._measured_rad = np.zeros(len(JOINTS))
        self._hold_reason: str | None = None
        self._stall_position_rad = np.zeros(len(JOINTS))
        self._stall_start_s = np.full(len(JOINTS), np.inf)
        self._needs_release = np.zeros(len(JOINTS), bool)  # after a stop, until it is measured
        self._needs_pause_release = False
        self._stepped_s = -np.inf  # when the goal was last computed from a command or a waypoint
        self._reset_motion()

    @property
    def is_moving_to_pose(self) -> bool:
        """True from `glide` or `park` until the arms have arrived, or have been disarmed."""
        return self._move_start_s is not None

    @property
    def is_enabled(self) -> bool:
        """Whether torque is on and neither a stop nor a fault is latched."""
        return self.mode in (Mode.ARMED, Mode.PAUSED, Mode.PARKING)

    def arm(self, measured_rad: np.ndarray) -> None:
        self.goal_rad = self._measured_rad = measured_rad
        self._stall_start_s[:] = np.inf
        self._needs_release[:] = False
        self._set_mode(Mode.ARMED, "")

    def resume(self) -> None:
        """Clear a pause and restart the hold timeout. A stop or a fault is not cleared."""
        self._require_mode(Mode.ARMED, Mode.PAUSED)
        if not self.is_moving_to_pose:
            self._set_mode(Mode.ARMED, "")

    def disarm(self, mode: Mode, reason: str) -> None:
        """Hold from now on. A stop does not hide the fault that came before it."""
        self._needs_release |= self.is_enabled
        if self.mode is not Mode.FAULT:
            self._set_mode(mode, reason)
        if mode is Mode.WAITING:
            self.goal_rad = None

    def sense(self, measured_rad: np.ndarray | None, hold_reason: str | None, now_s: float) -> None:
        """Call once a tick. `hold_reason` says why the arms must not move for now, if so."""
        self._hold_reason = hold_reason
        self._check_hold_timeout(now_s)
        if measured_rad is None or self.goal_rad is None:
            return
        self._measured_rad = measured_rad
        self._detect_stalls(self.goal_rad, now_s)
        if self._waypoints_rad and not hold_reason:
            self._step_to_waypoint(self.goal_rad, now_s)
        elif self.is_moving_to_pose and not self._waypoints_rad:
            self._check_arrival(self.goal_rad, now_s)
        elif self._needs_pause_release and now_s - self._stepped_s > _PAUSE_S:
            self._needs_pause_release = False
            is_lagging = abs(self.goal_rad - measured_rad) > _PAUSE_DEADBAND_RAD
            self.goal_rad = np.where(is_lagging, measured_rad, self.goal_rad)
        self.goal_rad = self._limit_grip_force(self.goal_rad, now_s)
        self.release_force(measured_rad)

    def release_force(self, measured_rad: np.ndarray) -> None:
        """Once after each stop or fault, reset each joint's goal to its measured angle.

        A joint that is NaN in `measured_rad` (12,) is reset by a later call.
        """
        if self.goal_rad is not None:
            is_lagging = abs(self.goal_rad - measured_rad) > STOP_DEADBAND_RAD
            self.goal_rad = np.where(self._needs_release & is_lagging, measured_rad, self.goal_rad)
        self._needs_release &= np.isnan(measured_rad)

    def follow(self, target_rad: np.ndarray, age_s: float, now_s: float) -> None:
        """Move the goal one bounded step towards a finite (12,) command, or raise why not.

        At a collision limit it raises too, after moving the goal as far as that limit.
        """
        self._check_hold_timeout(now_s)
        self._require_mode(Mode.ARMED)
        self._commanded_s = now_s
        if self.is_moving_to_pose:
            raise FoldbotError("the arms are moving to a pose")
        self._refusal = (
            self._hold_reason
            or self._describe_invalid_age(age_s)
            or self._step_to_target(target_rad.clip(*self._range_rad), now_s)
        )
        if self._progress_s is None or not self._refusal:
            self._progress_s = now_s
        if self._refusal:
            raise FoldbotError(self._refusal)

    def glide(self, poses_rad: list[np.ndarray], now_s: float) -> None:
        """Move through `poses_rad` at the gentle speed. Commands are refused until arrival."""
        self._require_mode(Mode.ARMED, Mode.PAUSED)
        self._set_mode(Mode.ARMED, "")
        self._waypoints_rad = [pose_rad.clip(*self._range_rad) for pose_rad in poses_rad]
        self._move_start_s = self._progress_s = now_s

    def park(self, poses_rad: list[np.ndarray], now_s: float) -> None:
        """As `glide`, but the mode is PARKING until the caller turns torque off and disarms."""
        self.glide(poses_rad, now_s)
        self.mode = Mode.PARKING
        self.reason = "parking"

    def _set_mode(self, mode: Mode, reason: str) -> None:
        self.mode = mode
        self.reason = reason
        self._reset_motion()

    def _reset_motion(self) -> None:
        self._waypoints_rad = []
        self._move_start_s = self._progress_s = None
        self._commanded_s = self._moved_s = -np.inf
        self._refusal = None
        self._ramp_fraction = 0.0

    def _require_mode(self, *modes: Mode) -> None:
        if self.mode is Mode.PARKING:
            raise FoldbotError("the arms are parking: wait until they rest, or call /fold/stop")
        if self.mode not in modes:
            raise FoldbotError(
                f"the arms are not armed ({self.reason}): call /fold/start or /fold/arm"
            )

    def _check_hold_timeout(self, now_s: float) -> None:
        if self._progress_s is None or now_s - self._progress_s <= HOLD_TIMEOUT_S:
            return
        prefix = f"held for over {HOLD_TIMEOUT_S:g} s"
        if self.is_moving_to_pose:
            self.disarm(Mode.FAULT, f"{prefix}: {self._hold_reason or 'the driver did not tick'}")
        else:
            cause = self._hold_reason or self._refusal or "no commands"
            self._set_mode(Mode.PAUSED, f"{prefix}: {cause}")

    def _describe_invalid_age(self, age_s: float) -> str | None:
        if -_CLOCK_TOLERANCE_S <= age_s <= self._limits.command_age_s:
            return None
        return (
            f"the command's stamp is {abs(age_s):.3f} s {'old' if age_s > 0 else 'ahead'}; "
            "stamp commands with this machine's clock"
        )

    def _step_to_target(self, target_rad: np.ndarray, now_s: float) -> str | None:
        """Returns a description of the collision limit that shortened the step, if one did."""
        assert self.goal_rad is not None
        error_rad = target_rad - self.goal_rad
        if now_s - self._moved_s > _PAUSE_S:
            self._ramp_fraction = 0.0
        # Timed by the clock, so that a higher command rate does not raise the speed.
        elapsed_s = min(now_s - self._stepped_s, self._tick_s)
        speeds_rad_s = (self._gentle_speed_rad_s, self._limits.speed_rad_s)
        max_step_rad = np.interp(self._ramp_fraction, (0, 1), speeds_rad_s) * elapsed_s
        if abs(error_rad).max() < _RAMP_MAX_ERROR_RAD:
            self._ramp_fraction = min(1.0, self._ramp_fraction + elapsed_s / _RAMP_S)
        previous_rad = self.goal_rad
        step_rad = error_rad.clip(-max_step_rad, max_step_rad)
        limit = self._set_goal(self._limit_tracking_error(previous_rad, step_rad), now_s)
        # A sender that repeats one pose is holding, which must not advance the ramp.
        if not np.allclose(self.goal_rad, previous_rad):
            self._moved_s = now_s
        return limit

    def _step_to_waypoint(self, goal_rad: np.ndarray, now_s: float) -> None:
        # A gripper that holds something does not reach the waypoint.
        error_rad = self._limit_grip_force(self._waypoints_rad[0], now_s) - goal_rad
        max_step_rad = self._gentle_speed_rad_s * self._tick_s
        fraction = max_step_rad / max(abs(error_rad).max(), max_step_rad)
        next_rad = self._limit_tracking_error(goal_rad, fraction * error_rad)
        self._progress_s = now_s
        if not np.allclose(next_rad, goal_rad + fraction * error_rad):
            self._fault_as_blocked(int(abs(next_rad - self._measured_rad).argmax()))
        elif limit := self._set_goal(next_rad, now_s):
            self.disarm(Mode.FAULT, f"on the way to the pose, {limit}")
        elif fraction == 1:
            self._waypoints_rad.pop(0)

    def _set_goal(self, next_rad: np.ndarray, now_s: float) -> str | None:
        assert self.goal_rad is not None
        limit = None
        if self._geometry:
            allowed_rad, limit = collision.limit_step(self._geometry, self.goal_rad, next_rad)
            next_rad = np.where(_IS_GRIPPER, next_rad, allowed_rad)
        self.goal_rad = self._limit_grip_force(next_rad, now_s)
        self._stepped_s = now_s
        self._needs_pause_release = True
        return limit

    def _check_arrival(self, goal_rad: np.ndarray, now_s: float) -> None:
        assert self._move_start_s is not None
        error_rad = np.where(_IS_GRIPPER, 0, abs(self._measured_rad - goal_rad))
        settling_s = now_s - self._stepped_s
        if error_rad.max() < _ARRIVAL_TOLERANCE_RAD and settling_s > _MIN_SETTLING_S:
            # A sender that ignored the move would take the arms straight back. Commands just
            # after its start were merely in transit.
            is_commanded = self._commanded_s > max(self._move_start_s + _PAUSE_S, now_s - _PAUSE_S)
            self._reset_motion()
            if is_commanded:
                self._set_mode(Mode.PAUSED, "commands kept arriving during the move to a pose")
        elif settling_s > _MAX_SETTLING_S:
            self._fault_as_blocked(int(error_rad.argmax()))

    def _detect_stalls(self, goal_rad: np.ndarray, now_s: float) -> None:
        measured_rad = self._measured_rad
        threshold_rad = np.where(
            _IS_GRIPPER, self._limits.gripper_squeeze_rad / 2, _BLOCKED_ERROR_RAD
        )
        is_free = abs(goal_rad - measured_rad) <= threshold_rad
        is_free |= abs(measured_rad - self._stall_position_rad) > _STALL_TRAVEL_RAD
        is_free |= self._stall_start_s > now_s
        self._stall_position_rad[is_free] = measured_rad[is_free]
        self._stall_start_s[is_free] = now_s
        is_blocked = ~_IS_GRIPPER & (now_s - self._stall_start_s > HOLD_TIMEOUT_S)
        if self.is_enabled and is_blocked.any():
            self._fault_as_blocked(int(is_blocked.argmax()))

    def _fault_as_blocked(self, joint_index: int) -> None:
        self.disarm(Mode.FAULT, f"{JOINTS[joint_index]} is blocked. Remove the obstacle")

    def _limit_tracking_error(self, goal_rad: np.ndarray, step_rad: np.ndarray) -> np.ndarray:
        """Return the goal after `step_rad`, which may not take it further ahead of a slow arm."""
        lowest_rad = np.minimum(goal_rad, self._measured_rad - _MAX_TRACKING_ERROR_RAD)
        highest_rad = np.maximum(goal_rad, self._measured_rad + _MAX_TRACKING_ERROR_RAD)
        return (goal_rad + step_rad).clip(lowest_rad, highest_rad)

    def _limit_grip_force(self, goal_rad: np.ndarray, now_s: float) -> np.ndarray:
        """Keep a stalled gripper's goal within `gripper_squeeze_rad` of its measured angle."""
        is_stalled = _IS_GRIPPER & (now_s - self._stall_start_s > _GRIPPER_STALL_S)
        max_error_rad = np.where(is_stalled, self._limits.gripper_squeeze_rad, np.inf)
        return goal_rad.clip(self._measured_rad - max_error_rad, self._measured_rad + max_error_rad)
