"""The driver's `/diagnostics`: its state, its rates, bus errors, load and temperature."""

import functools
import time
from collections import deque
from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticStatus
from diagnostic_updater import DiagnosticStatusWrapper
from rclpy.node import Node

from fold_core.robot import CAMERAS, JOINTS
from fold_hw_so101.driver import Driver
from fold_hw_so101.safety import Mode
from fold_ros.diagnostics import create_updater

_WARM_C = 60  # an STS3215 cuts out at 70
_OK, _WARN, _ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR

type _Finding = tuple[bytes, str, dict[str, object]]  # level, summary and values


class Diagnostics:
    def __init__(self, node: Node) -> None:
        self.driver: Driver | None = None  # while there is one
        self.ticks_s: deque[float] = deque(maxlen=40)
        self.refused_commands = self._bus_errors = 0
        self._logger, self._warned = node.get_logger(), set[str]()
        updater = create_updater(node, "so101")
        checks: dict[str, Callable[[Driver], _Finding]] = {"arms": self._arms, "servos": _servos}
        checks |= {
            f"camera {name}": functools.partial(_camera, i) for i, name in enumerate(CAMERAS)
        }
        for name, check in checks.items():
            updater.add(name, functools.partial(self._report, check))

    def _report(
        self, check: Callable[[Driver], _Finding], status: DiagnosticStatusWrapper
    ) -> DiagnosticStatusWrapper:
        level, summary, values = check(self.driver) if self.driver else (_WARN, "inactive", {})
        status.summary(level, summary)
        for key, value in values.items():
            status.add(key, str(value))
        # Few people watch /diagnostics during an episode, so say it once in the terminal too.
        if level == _WARN and self.driver and status.name not in self._warned:
            self._logger.warning(summary)
            self._warned.add(status.name)
        elif level == _OK:
            self._warned.discard(status.name)
        return status

    def _arms(self, driver: Driver) -> _Finding:
        ticks_s, guard = self.ticks_s, driver.guard
        rate_hz = (len(ticks_s) - 1) / (ticks_s[-1] - ticks_s[0]) if len(ticks_s) > 1 else 0
        new_errors, self._bus_errors = driver.bus_errors - self._bus_errors, driver.bus_errors
        values: dict[str, object] = {
            "rate_hz": f"{rate_hz:.1f}",
            "bus_errors": driver.bus_errors,
            "refused_commands": self.refused_commands,
        }
        if guard.mode is Mode.FAULT:
            return _ERROR, guard.reason, values
        if new_errors:
            return _WARN, f"rode out {new_errors} bus errors", values
        if len(ticks_s) == ticks_s.maxlen and rate_hz < 0.9 * driver.rig.rate_hz:
            return _WARN, f"ticking at {rate_hz:.1f} of {driver.rig.rate_hz} Hz", values
        return _OK, guard.mode.value, values


def _servos(driver: Driver) -> _Finding:
    if (state := driver.state) is None:
        return _ERROR, "no answer", {}
    values: dict[str, object] = {}
    temperatures_c = dict(zip(JOINTS, state.temperature_c, strict=True))
    for joint, load in zip(JOINTS, state.load, strict=True):
        values[f"{joint} load"] = load
        values[f"{joint} temperature_c"] = temperatures_c[joint]
    if state.alarms:
        return _ERROR, state.alarm_report(), values
    if warm := [joint for joint in JOINTS if temperatures_c[joint] >= _WARM_C]:
        return _WARN, f"{', '.join(warm)} at {_WARM_C} C or more: park, and let it cool", values
    return _OK, "ok", values


def _camera(index: int, driver: Driver) -> _Finding:
    feed, now_s = driver.cameras[index], time.perf_counter()
    values: dict[str, object] = {"rate_hz": f"{feed.rate_hz(now_s):.1f}"}
    if feed.age_s(now_s) > driver.rig.limits.frame_age_s:
        return _ERROR, f"no frame for {feed.age_s(now_s):.1f} s", values
    problem = feed.problem(now_s)
    return _WARN if problem else _OK, problem or "ok", values
