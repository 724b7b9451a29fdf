"""Assigns a time to each message of another recorder's bag: its header stamp, if that is sound.

Log times include transport delay, and run at the wrong rate for a simulator that was recorded on
the system clock. Header stamps can be zero, constant, or from another machine's clock.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_MIN_VALID_FRACTION = 0.9
_MAX_OUTLIER_NS = 2 * 10**9  # how far one stamp may be from its topic's clock
_MAX_REORDERING_NS = 10**8  # among several publishers on one topic
_MAX_RESOLUTION_NS = 5 * 10**8  # stamps in whole seconds cannot order ticks
_MAX_REAL_TIME_FACTOR = 20
# A topic's median latency, relative to the reference topic's. Outside it, the clocks differ.
_LATENCY_RANGE_NS = (-25 * 10**7, 10**9)


@dataclass(frozen=True)
class TopicTimes:
    """(n,) int64 arrays in storage order. A message without a header has stamp 0."""

    log_times_ns: np.ndarray
    stamps_ns: np.ndarray


def assign_times(
    topics: Mapping[str, TopicTimes], reference_topics: Sequence[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return each topic's (n,) times on one clock, and the topics whose stamps were rejected.

    The clock is that of the first of `reference_topics` with sound stamps. Log times are mapped to
    it for every message without a usable stamp. With no such topic, log times are returned.
    """
    valid_masks = {topic: _find_valid_stamps(times) for topic, times in topics.items()}
    reference = next((topic for topic in reference_topics if valid_masks[topic].any()), None)
    assigned_ns, rejected_topics = {}, []
    for topic, times in topics.items():
        is_valid = valid_masks[topic]
        if reference is None:
            assigned_ns[topic] = times.log_times_ns
            is_accepted = False
        else:
            mapped_ns = _map_log_times(
                times.log_times_ns, topics[reference], valid_masks[reference]
            )
            latencies_ns = mapped_ns - times.stamps_ns
            latency_ns = int(np.median(latencies_ns[is_valid])) if is_valid.any() else 0
            is_accepted = bool(
                is_valid.any() and _LATENCY_RANGE_NS[0] <= latency_ns <= _LATENCY_RANGE_NS[1]
            )
            assigned_ns[topic] = mapped_ns
            if is_accepted:
                is_valid = is_valid & (abs(latencies_ns - latency_ns) <= _MAX_OUTLIER_NS)
                assigned_ns[topic] = np.where(is_valid, times.stamps_ns, mapped_ns - latency_ns)
        if not is_accepted and np.count_nonzero(times.stamps_ns) > 1:
            rejected_topics.append(topic)
    return assigned_ns, rejected_topics


def _find_valid_stamps(times: TopicTimes) -> np.ndarray:
    """Return an (n,) mask without zero stamps and outliers; all False if the clock is unsound."""
    offsets_ns = times.stamps_ns - times.log_times_ns
    windows_ns = sliding_window_view(np.pad(offsets_ns, 2, mode="reflect"), 5)
    deviations_ns = offsets_ns - np.median(windows_ns, axis=1)
    is_valid = (times.stamps_ns > 0) & (abs(deviations_ns) <= _MAX_OUTLIER_NS)
    steps_ns = np.diff(times.stamps_ns[is_valid])
    log_steps_ns = np.diff(times.log_times_ns[is_valid]).astype(float)
    is_sound = (
        np.count_nonzero(~is_valid) <= max(1, (1 - _MIN_VALID_FRACTION) * len(is_valid))
        and (steps_ns > 0).any()
        and steps_ns[steps_ns > 0].min() <= _MAX_RESOLUTION_NS
        and steps_ns.min() >= -_MAX_REORDERING_NS
        and (steps_ns <= _MAX_OUTLIER_NS + _MAX_REAL_TIME_FACTOR * log_steps_ns).all()
    )
    return is_valid & is_sound


def _map_log_times(
    log_times_ns: np.ndarray, reference: TopicTimes, is_valid: np.ndarray
) -> np.ndarray:
    """Add the reference topic's offset, stamp - log time, interpolated at `log_times_ns`."""
    knots_ns = reference.log_times_ns[is_valid]
    offsets_ns = reference.stamps_ns[is_valid] - knots_ns
    # Relative to the first knot: float64 cannot hold nanoseconds since 1970.
    changes_ns = np.interp(
        log_times_ns - knots_ns[0], knots_ns - knots_ns[0], offsets_ns - offsets_ns[0]
    )
    return log_times_ns + offsets_ns[0] + np.rint(changes_ns).astype(np.int64)
