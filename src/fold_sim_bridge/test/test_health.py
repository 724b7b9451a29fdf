import pytest

from fold_sim_bridge.health import SimulatorHealth


@pytest.mark.parametrize(
    ("target_rate_hz", "tick_count", "is_playing", "expected_level", "expected_summary"),
    [
        (30, 60, True, "ok", "playing"),
        (30, 40, True, "warn", "ticking at 20.0 of 30 Hz"),
        (30, 0, False, "ok", "paused"),
        (None, 2, True, "ok", "playing"),
    ],
)
def test_only_a_slow_real_time_simulator_warns(
    target_rate_hz, tick_count, is_playing, expected_level, expected_summary
):
    health = SimulatorHealth(target_rate_hz, now_s=10)
    for _ in range(tick_count):
        health.record_tick()

    report = health.make_report(now_s=12, is_playing=is_playing)

    assert report.level == expected_level
    assert report.summary == expected_summary


def test_a_fault_is_reported_once_and_stays_counted():
    health = SimulatorHealth(None, now_s=0)
    health.record_fault("diverged")

    first = health.make_report(now_s=1, is_playing=True)
    second = health.make_report(now_s=2, is_playing=True)

    assert (first.level, first.summary) == ("error", "restarted: diverged")
    assert second.level == "ok"
    assert second.values["restarts"] == "1"
