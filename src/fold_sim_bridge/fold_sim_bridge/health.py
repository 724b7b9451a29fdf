"""How the simulator has run since the previous report."""

from typing import Literal, NamedTuple

_MIN_RATE_FRACTION = 0.9


class HealthReport(NamedTuple):
    level: Literal["ok", "warn", "error"]
    summary: str
    values: dict[str, str]


class SimulatorHealth:
    def __init__(self, target_rate_hz: int | None, now_s: float) -> None:
        """`target_rate_hz` is None in lockstep, where no rate is too low."""
        self._target_rate_hz = target_rate_hz
        self._window_start_s = now_s
        self._tick_count = 0
        self._was_playing = True
        self._restart_count = 0
        self._unreported_fault = ""

    def record_tick(self) -> None:
        self._tick_count += 1

    def record_fault(self, fault: str) -> None:
        self._restart_count += 1
        self._unreported_fault = fault

    def make_report(self, now_s: float, is_playing: bool) -> HealthReport:
        """Summarise the window since the last call, and start a new one."""
        rate_hz = self._tick_count / (now_s - self._window_start_s)
        state = "playing" if is_playing else "paused"
        values = {"state": state, "rate_hz": f"{rate_hz:.1f}", "restarts": str(self._restart_count)}
        target_hz = self._target_rate_hz if is_playing and self._was_playing else None
        report = HealthReport("ok", state, values)
        if self._unreported_fault:
            report = HealthReport("error", f"restarted: {self._unreported_fault}", values)
        elif target_hz and rate_hz < _MIN_RATE_FRACTION * target_hz:
            report = HealthReport("warn", f"ticking at {rate_hz:.1f} of {target_hz} Hz", values)
        self._window_start_s = now_s
        self._tick_count = 0
        self._was_playing = is_playing
        self._unreported_fault = ""
        return report
