"""The followers and cameras behind their safety rules. The node and `align` both drive this."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fold_core.arm import HOME_RAD, LIMITS_RAD
from fold_core.errors import FoldbotError
from fold_core.robot import HOLD_TIMEOUT_S, JOINTS
from fold_hw_so101.arms import Arms, ArmsState, BusError
from fold_hw_so101.cameras import CameraFeed
from fold_hw_so101.rig import Rig, both_arms_rad
from fold_hw_so101.safety import STOP_DEADBAND_RAD, Guard, Mode

_TORQUE_POLL_PERIOD_S = 0.5


class Reading(NamedTuple):
    joints_rad: np.ndarray
    read_s: float  # on time.perf_counter, as every time here


def open_cameras(rig: Rig) -> list[CameraFeed]:
    """All at once: each takes seconds to warm up."""
    with ThreadPoolExecutor() as pool:
        opening = [pool.submit(CameraFeed, name, camera) for name, camera in rig.cameras]
    if failures := [error for each in opening if (error := each.exception())]:
        for each in opening:
            if not each.exception():
                each.result().close()
        raise failures[0]
    return [each.result() for each in opening]


class Driver:
    """Opening it moves nothing, and closing it changes no servo's torque."""

    def __init__(self, rig: Rig, clock: Callable[[], float] = time.perf_counter) -> None:
        self.rig = rig
        self.followers = Arms("follower", rig.followers)
        self.cameras: list[CameraFeed] = []
        self.state: ArmsState | None = None  # of the last tick; None if its read failed
        self.bus_errors = 0
        self._clock = clock
        try:
            self.followers.connect()
            self.cameras = open_cameras(rig)
        except FoldbotError:
            self.followers.close()
            raise
        range_rad = self.followers.range_rad.clip(*LIMITS_RAD)
        self.guard = Guard(range_rad, rig.limits, rig.rate_hz, rig.geometry)
        self._answered_s = self._torque_polled_s = clock()

    def close(self) -> None:
        if self.guard.is_enabled:
            self.stop("the driver was closed")
        self.followers.close()
        for feed in self.cameras:
            feed.close()

    def tick(self) -> Reading | None:
        """Read the followers, apply the rules, and write any new goal. None if the bus failed."""
        began_s = self._clock()
        try:
            self.state = state = self.followers.read_state()
        except BusError as error:
            self.state = None
            self._on_bus_error(error)
            return None
        self._answered_s = now_s = self._clock()
        self.check_health()
        self.guard.sense(state.joints_rad, self._describe_stale_cameras(now_s), now_s)
        self._write_goal(state.joints_rad)
        if self.guard.mode is Mode.PARKING and not self.guard.is_moving_to_pose:
            self._finish_parking()
        return Reading(state.joints_rad, (began_s + now_s) / 2)

    def check_health(self) -> None:
        """Latch a fault if the last tick read an alarm, or if a servo has restarted."""
        if self.state and self.state.alarms:
            self.guard.disarm(Mode.FAULT, self.state.alarm_report())
        is_due = self._clock() - self._torque_polled_s > _TORQUE_POLL_PERIOD_S
        if not is_due or self.guard.goal_rad is None or self.guard.mode is Mode.FAULT:
            return
        try:
            unpowered_servos = self.followers.limp_servos()
        except BusError:
            self.bus_errors += 1
            return  # the next tick polls again
        self._torque_polled_s = self._clock()
        if unpowered_servos:
            self.guard.disarm(
                Mode.FAULT, f"{', '.join(unpowered_servos)} lost torque. Check the power supply"
            )

    def command(self, target_rad: np.ndarray, age_s: float) -> None:
        try:
            self.guard.follow(target_rad, age_s, self._clock())
        finally:  # a command that is refused at a collision limit has moved the goal that far
            if self.guard.mode is Mode.ARMED:
                self._write_goal()

    def stop(self, reason: str = "stopped", mode: Mode = Mode.STOPPED) -> None:
        """Hold where the arms are now, with no stored force, until the operator arms again."""
        was_enabled = self.guard.is_enabled
        self.guard.disarm(mode, reason)
        if was_enabled:
            try:
                self._release_force(self.followers.read_rad())
            except BusError:
                self._release_force(self.followers.probe_rad())

    def arm(self) -> None:
        """The operator's start. It reopens whatever was lost, and clears a stop or a fault."""
        if self.guard.mode is not Mode.PARKING:  # in which `resume` refuses
            self._reopen_cameras()
        self._enable()

    def go_to(self, *poses_rad: np.ndarray) -> None:
        """Start a gentle move. `guard.is_moving_to_pose` is true until it has ended."""
        self.guard.glide(list(poses_rad), self._clock())

    def go_to_start(self) -> None:
        self.go_to(*self.way_up(), both_arms_rad(self.rig.start_pose or self.rig.park_pose))

    def park(self) -> None:
        """Start for the park pose. Torque goes off only once the arms are measured there.

        It needs no camera.
        """
        if self.guard.mode is not Mode.PARKING:
            self._enable()
            self.guard.park([*self.way_up(), both_arms_rad(self.rig.park_pose)], self._clock())

    def wait(self, give_up: Callable[[], bool] = lambda: False) -> None:
        """Tick, for a caller that has no timer, until the move has ended."""
        while self.guard.is_moving_to_pose and not give_up():
            self.tick()
            time.sleep(1 / self.rig.rate_hz)

    def way_up(self) -> list[np.ndarray]:
        """Arms that are reaching out let go and rise before they go anywhere else."""
        goal_rad = self.guard.goal_rad
        lifts = [JOINTS.index(f"{side}_shoulder_lift") for side in ("left", "right")]
        return [HOME_RAD] if goal_rad is not None and (goal_rad > HOME_RAD)[lifts].any() else []

    def _enable(self) -> None:
        if self.guard.is_enabled:
            self.guard.resume()
            return
        if self.guard.mode is Mode.FAULT:
            self.followers.connect()
        self.guard.arm(self.followers.engage())
        self.state = None  # its alarms are out of date
        self._answered_s = self._clock()

    def _reopen_cameras(self) -> None:
        for index, feed in enumerate(self.cameras):
            is_frozen = feed.latest and feed.age_s(self._clock()) > HOLD_TIMEOUT_S
            if is_frozen or not feed.is_alive:
                if self.guard.is_enabled:  # opening takes seconds, in which nothing ticks
                    self.stop(f"no frames from camera {feed.name}")
                feed.close()
                self.cameras[index] = CameraFeed(feed.name, feed.camera)

    def _describe_stale_cameras(self, now_s: float) -> str | None:
        max_age_s = self.rig.limits.frame_age_s
        names = [feed.name for feed in self.cameras if feed.age_s(now_s) > max_age_s]
        if not names or self.guard.mode is Mode.PARKING:
            return None
        return f"no frames from camera {', '.join(names)}"

    def _finish_parking(self) -> None:
        try:
            self.followers.relax()
            self.guard.disarm(Mode.WAITING, "parked")
        except BusError as error:
            self.guard.disarm(Mode.FAULT, str(error))

    def _release_force(self, measured_rad: np.ndarray) -> None:
        """`measured_rad` (12,) is NaN for a servo that does not answer."""
        self.guard.release_force(measured_rad)
        with suppress(BusError):  # every tick that reads the servos repeats this write
            self._write_goal_near(measured_rad)

    def _write_goal_near(self, measured_rad: np.ndarray) -> None:
        """Write only the goals that cannot move a joint, as one that has restarted elsewhere."""
        if (goal_rad := self.guard.goal_rad) is not None:
            is_near = abs(goal_rad - measured_rad) <= STOP_DEADBAND_RAD
            self.followers.write_rad(np.where(is_near, goal_rad, np.nan))

    def _write_goal(self, measured_rad: np.ndarray | None = None) -> None:
        if self.guard.goal_rad is None:
            return
        try:
            if self.guard.mode is not Mode.FAULT:
                self.followers.write_rad(self.guard.goal_rad)
            elif measured_rad is not None:
                self._write_goal_near(measured_rad)
        except BusError as error:
            self._on_bus_error(error)

    def _on_bus_error(self, error: BusError) -> None:
        now_s = self._clock()
        self.bus_errors += 1
        is_lasting = now_s - self._answered_s > self.rig.limits.bus_silence_s
        if is_lasting and self.guard.mode is not Mode.FAULT:
            measured_rad = self.followers.probe_rad()
            silent_servos = np.array(JOINTS)[np.isnan(measured_rad)].tolist()
            cause = f"no answer from {', '.join(silent_servos)}" if silent_servos else str(error)
            self.guard.disarm(Mode.FAULT, f"{cause}. Check that arm's power and cables")
            self._release_force(measured_rad)
        self.guard.sense(None, str(error), now_s)
