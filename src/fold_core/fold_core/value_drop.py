"""Notices when a policy has come to expect failure."""

import math

_PULL, _SETTLING_CALLS = 0.2, 3
_LOWEST_PEAK, _DROP = 0.25, 0.12


class ValueDrop:
    def __init__(self) -> None:
        self.smoothed = self.peak = 0.0
        self._calls = 0

    def hear(self, success: float) -> bool:
        """Take one prediction. Returns whether the estimate now stands well below its peak."""
        if math.isnan(success):
            return False
        self.smoothed += _PULL * (success - self.smoothed)
        self._calls += 1
        if self._calls > _SETTLING_CALLS:
            self.peak = max(self.peak, self.smoothed)
        return self.peak > _LOWEST_PEAK and self.peak - self.smoothed > _DROP
