"""The leader arms: limp while the operator drives, and copying the followers until then."""

import time
from contextlib import suppress

import numpy as np

from fold_core.arm import LIMITS_RAD
from fold_core.errors import FoldbotError
from fold_hw_so101.arms import Arms, BusError
from fold_hw_so101.rig import Station, both_arms_rad
from fold_hw_so101.safety import Guard, Mode

_RECONNECT_S = 1.0


class Leaders:
    """They move under the followers' safety rules. Opening them changes nothing."""

    def __init__(self, station: Station) -> None:
        assert station.leaders
        self._station, self._arms = station, Arms("leader", station.leaders)
        self._arms.connect()
        self._guard = Guard(self._arms.range_rad.clip(*LIMITS_RAD), station.limits, station.rate_hz)
        self._answered_s = self._tried_s = time.perf_counter()
        self._is_limp = False  # not known yet: an earlier run may have left torque on

    def tick(self, followers_rad: np.ndarray | None) -> np.ndarray:
        """Step towards the followers' pose or, given None, go limp. Returns where they are."""
        now_s, guard = time.perf_counter(), self._guard
        if now_s - self._answered_s > self._station.limits.bus_silence_s:
            self._reconnect(now_s)
        joints_rad = self._arms.read_rad()
        self._answered_s = now_s
        if followers_rad is not None:
            guard.sense(joints_rad, None, now_s)
            if guard.mode is not Mode.ARMED:  # also after the operator's hands have blocked them
                self._is_limp = False
                guard.arm(self._arms.engage())
            guard.follow(followers_rad, 0, now_s)
            self._write()
        elif not self._is_limp:
            self._arms.relax()
            guard.disarm(Mode.WAITING, "limp")
            self._is_limp = True
        return joints_rad

    def park(self) -> None:
        """If they are under torque, lower them to the park pose and let go."""
        guard = self._guard
        if guard.mode is not Mode.ARMED:
            return
        guard.park([both_arms_rad(self._station.park_pose)], time.perf_counter())
        while guard.is_moving_to_pose:
            guard.sense(self._arms.read_rad(), None, time.perf_counter())
            self._write()
            time.sleep(1 / self._station.rate_hz)
        if guard.mode is Mode.FAULT:
            raise FoldbotError(f"the leaders are holding: {guard.reason}")
        self._arms.relax()
        guard.disarm(Mode.WAITING, "parked")

    def close(self) -> None:
        """Leaders that are under torque keep holding, with no stored force."""
        if self._guard.is_enabled:
            self._guard.disarm(Mode.STOPPED, "closed")
            with suppress(BusError):
                self._guard.release_force(self._arms.read_rad())
                self._write()
        self._arms.close()

    def _write(self) -> None:
        assert self._guard.goal_rad is not None
        self._arms.write_rad(self._guard.goal_rad)

    def _reconnect(self, now_s: float) -> None:
        if now_s - self._tried_s < _RECONNECT_S:
            raise BusError("the leaders do not answer. Check their power and cables")
        self._tried_s, self._is_limp = now_s, False
        self._guard.disarm(Mode.WAITING, "lost")  # they may have been moved since
        self._arms.connect()
