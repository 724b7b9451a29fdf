"""`result.json`: episodes, and their success rates with intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fold_core.garments import GARMENT_TYPES

FIRST_TEST_SEED = 1_000_000  # scores use the seeds from here on; training and tuning never do
_Z_95 = 1.959964


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval for a success rate."""
    centre = successes + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(successes * (trials - successes) / trials + _Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (trials + _Z_95**2) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)


def paired_gain(ours: Sequence[bool], theirs: Sequence[bool]) -> tuple[float, float, float]:
    """By how much one success rate exceeds another on the same seeds, and its 95% interval.

    The interval is Agresti and Min's. Only the seeds on which the two differ widen it.
    """
    signs = [int(a) - int(b) for a, b in zip(ours, theirs, strict=True)]
    won, lost, count = signs.count(1) + 0.5, signs.count(-1) + 0.5, len(signs) + 2
    spread = _Z_95 * math.sqrt(won + lost - (won - lost) ** 2 / count)
    low, high = ((won - lost + sign * spread) / count for sign in (-1, 1))
    return sum(signs) / len(signs), max(-1.0, low), min(1.0, high)


def _score(episodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    folded = sum(episode["success"] for episode in episodes)
    return {
        "success_rate": folded / len(episodes),
        "interval_95": wilson_interval(folded, len(episodes)),
        "folded": folded,
        "attempts": len(episodes),
    }


def summarise(episodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each episode holds at least the fields of an Outcome."""
    by_type = {
        str(name): _score(some)
        for name in GARMENT_TYPES
        if (some := [episode for episode in episodes if episode["garment_type"] == name])
    }
    return {"format_version": 1, **_score(episodes), "by_type": by_type, "episodes": list(episodes)}
