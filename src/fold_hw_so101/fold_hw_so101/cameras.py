"""The rig's cameras, through LeRobot's classes, each with its newest frame and its real rate."""

import importlib
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fold_core.errors import FoldbotError
from fold_hw_so101.rig import Camera, port_problem

_RATE_WINDOW_S = 2.0
_SLOW_SHARE = 0.9
_FIRST_FRAME_MS = 2000


class Frame(NamedTuple):
    pixels: np.ndarray  # (height, width, 3) uint8 RGB
    captured_s: float  # on time.perf_counter: when the camera delivered it, not when we used it


def select_new_frames(
    frames: Mapping[str, Frame | None], published_s: Mapping[str, float], stale_before_s: float
) -> dict[str, Frame]:
    """Return the frames to publish in this tick, by camera. None is published twice.

    An observation needs all its frames from one tick. So while a working camera has no new frame,
    the others' wait too; otherwise slow cameras that are out of phase would never give one. A
    camera whose last frame precedes `stale_before_s` is not waited for.
    """
    new_frames = {}
    for name, frame in frames.items():
        if frame and frame.captured_s != published_s.get(name):
            new_frames[name] = frame
        elif frame and frame.captured_s >= stale_before_s:
            return {}
    return new_frames


def lerobot_realsense() -> ModuleType:
    try:
        return importlib.import_module("lerobot.cameras.realsense")
    except ImportError as error:
        raise FoldbotError(
            f"the RealSense library does not load ({error}). Run: sudo apt install libusb-1.0-0"
        ) from None


def lerobot_camera(camera: Camera) -> Any:
    """Each kind is imported only if the rig has one."""
    shape: dict[str, Any] = {"width": camera.width, "height": camera.height, "fps": camera.fps}
    if camera.kind == "usb":
        from lerobot.cameras.opencv import OpenCVCamera, OpenCVCameraConfig

        # Uncompressed, three cameras overfill a USB bus and silently slow down.
        return OpenCVCamera(OpenCVCameraConfig(Path(camera.device), fourcc="MJPG", **shape))
    if camera.kind == "realsense":
        module = lerobot_realsense()

        # A D435 takes up to 3 s over its first frame. LeRobot resets one that seems later.
        return module.RealSenseCamera(
            module.RealSenseCameraConfig(camera.device, warmup_s=3, **shape)
        )
    from lerobot.cameras.zmq import ZMQCamera, ZMQCameraConfig

    host, _, port = camera.device.rpartition(":")
    return ZMQCamera(ZMQCameraConfig(host, int(port), timeout_ms=1000, **shape))


class CameraFeed:
    def __init__(self, name: str, camera: Camera) -> None:
        self.name, self.camera = name, camera
        if camera.kind == "usb" and (problem := port_problem(Path(camera.device))):
            raise FoldbotError(f"camera {name}: {problem}")
        try:
            self._device = lerobot_camera(camera)
            self._connect()
        except (OSError, RuntimeError, ValueError) as error:
            raise FoldbotError(
                f"camera {name}: {error} Check its cable, that no other program has it, and "
                f"that it can do {camera.width}x{camera.height} at {camera.fps} fps"
            ) from None
        self.latest: Frame | None = None
        self._captures_s: deque[float] = deque(maxlen=round(2 * camera.fps * _RATE_WINDOW_S))
        self._opened_s, self._closing = time.perf_counter(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def age_s(self, now_s: float) -> float:
        return now_s - (self.latest.captured_s if self.latest else -np.inf)

    def rate_hz(self, now_s: float) -> float:
        window_s = min(_RATE_WINDOW_S, now_s - self._opened_s)
        return sum(now_s - each < window_s for each in self._captures_s.copy()) / window_s

    def problem(self, now_s: float) -> str | None:
        if now_s - self._opened_s < _RATE_WINDOW_S:
            return None
        if (rate_hz := self.rate_hz(now_s)) >= _SLOW_SHARE * self.camera.fps:
            return None
        return (
            f"camera {self.name} gives {rate_hz:.0f} of {self.camera.fps} frames a second. "
            "Give it a USB controller of its own, and more light: dim scenes lengthen exposures"
        )

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        with suppress(ConnectionError):  # it was closed before, and could not be opened again
            self._device.disconnect()

    def _connect(self) -> None:
        if self.camera.kind != "zmq":
            self._device.connect()
            return
        # A failed warm-up would close the socket under LeRobot's own reader, and ZMQ would abort.
        self._device.connect(warmup=False)
        try:
            self._device.async_read(timeout_ms=_FIRST_FRAME_MS)
        except TimeoutError:
            self._device.disconnect()
            raise

    def _watch(self) -> None:
        with suppress(ConnectionError, RuntimeError):  # LeRobot has given the camera up
            while not self._closing.is_set():
                with suppress(TimeoutError):
                    pixels = self._device.async_read(timeout_ms=100)
                    turned = pixels[::-1, ::-1] if self.camera.upside_down else pixels
                    self.latest = frame = Frame(turned, self._device.latest_timestamp)
                    self._captures_s.append(frame.captured_s)
