"""Tells commands that were sent only on change from commands that a recording lost."""

import numpy as np

# A periodic stream has a recent command at most ticks, and a new one at many.
_MIN_RECENT_FRACTION = 0.5
_MIN_NEW_FRACTION = 0.25
_MAX_STEP_RATIO = 2  # of a change across a silence to the changes around it, if none was lost
_NEIGHBOUR_COUNT = 3
_MAX_DRIFT_RAD = 0.2


def find_lost_commands(
    commands_rad: np.ndarray,
    joints_rad: np.ndarray,
    command_times_ns: np.ndarray,
    is_stale: np.ndarray,
) -> list[np.ndarray]:
    """Return the tick indices of each silence in which the last command no longer applied.

    `commands_rad` and `joints_rad` are (T, k), for k joints that are commanded together.
    `command_times_ns` and `is_stale` are (T,): the time of the last command, and whether it is old.

    A controller keeps its last command, so silence alone is no gap. It is one if the joints move
    away from that command, or if a periodic stream stops for good or resumes with a jump.
    """
    starts = np.flatnonzero(np.diff(command_times_ns, prepend=command_times_ns[0] - 1))
    new_fraction = len(starts) / len(is_stale)
    is_stream = np.mean(~is_stale) > _MIN_RECENT_FRACTION and new_fraction > _MIN_NEW_FRACTION
    steps_rad = abs(np.diff(commands_rad[starts], axis=0)).max(axis=1)
    silences = []
    for index, ticks in enumerate(np.split(np.arange(len(is_stale)), starts[1:])):
        if not is_stale[ticks].any():
            continue
        errors_rad = abs(joints_rad[ticks] - commands_rad[ticks])
        has_drifted = (errors_rad - np.minimum.accumulate(errors_rad)).max() > _MAX_DRIFT_RAD
        if has_drifted or (is_stream and not _resumes_smoothly(steps_rad, index)):
            silences.append(ticks[is_stale[ticks]])
    return silences


def _resumes_smoothly(steps_rad: np.ndarray, index: int) -> bool:
    """`steps_rad[i]` is the largest joint's change from command i to command i + 1."""
    if index == len(steps_rad):
        return False
    before_rad = steps_rad[max(0, index - _NEIGHBOUR_COUNT) : index]
    after_rad = steps_rad[index + 1 : index + 1 + _NEIGHBOUR_COUNT]
    typical_rad = np.concatenate([before_rad, after_rad]).max(initial=0)
    return bool(steps_rad[index] <= _MAX_STEP_RATIO * typical_rad)
