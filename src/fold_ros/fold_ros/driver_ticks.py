"""Groups the SO-101 driver's messages by the tick in which it published them."""

from collections import deque
from collections.abc import Callable
from typing import Any

from fold_core.robot import CAMERAS
from fold_ros.messages import nanoseconds

_QUEUE_SIZE = 5
_MAX_FRAME_AGE_PERIODS = 3  # a busy driver's tick may be this long


class DriverTickSynchronizer:
    """In each tick the driver publishes at most one frame for each camera, stamped after the
    previous joint state and no later than this one.

    A bag pairs a command with the newest frames up to its stamp, which are exactly those. A
    nearest-stamp synchroniser would join older frames to it after a camera has dropped one.
    """

    def __init__(self, rate_hz: float, callback: Callable[..., None]) -> None:
        """`callback` receives one image for each camera, then the joint state."""
        self._max_frame_age_ns = round(_MAX_FRAME_AGE_PERIODS * 1e9 / rate_hz)
        self._callback = callback
        self._images = [deque[Any](maxlen=_QUEUE_SIZE) for _ in CAMERAS]
        # Each joint state that awaits its frames, with the stamp interval (start, end] of its tick.
        self._ticks = deque[tuple[int, int, Any]](maxlen=_QUEUE_SIZE)
        self._previous_ns = 0

    def add_image(self, camera_index: int, image: Any) -> None:
        self._images[camera_index].append(image)
        self._emit_complete_tick()

    def add_joints(self, joints: Any) -> None:
        end_ns = nanoseconds(joints.header.stamp)
        start_ns = end_ns - self._max_frame_age_ns
        if self._previous_ns < end_ns:  # otherwise the clock was set back
            start_ns = max(start_ns, self._previous_ns)
        self._previous_ns = end_ns
        self._ticks.append((start_ns, end_ns, joints))
        self._emit_complete_tick()

    def _emit_complete_tick(self) -> None:
        for index, (start_ns, end_ns, joints) in enumerate(self._ticks):
            images = [_find_newest(queue, start_ns, end_ns) for queue in self._images]
            if all(image is not None for image in images):
                for _ in range(index + 1):
                    self._ticks.popleft()
                self._callback(*images, joints)
                return


def _find_newest(images: deque[Any], start_ns: int, end_ns: int) -> Any:
    matches = (
        image for image in reversed(images) if start_ns < nanoseconds(image.header.stamp) <= end_ns
    )
    return next(matches, None)
