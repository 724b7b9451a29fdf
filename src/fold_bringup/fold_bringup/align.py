"""`foldbot align`: lines the rig's cameras, or the simulator's, up with a dataset's."""

import select
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

from fold_bringup.live_picture import LivePicture
from fold_core.arm import LIMITS_RAD
from fold_core.errors import FoldbotError
from fold_core.garments import garment_for_seed
from fold_core.robot import CAMERAS, JOINTS
from fold_core.units import Units, normalised_to_radians
from fold_hw_so101 import alignment
from fold_hw_so101.driver import Driver
from fold_hw_so101.rig import Rig
from fold_hw_so101.safety import Mode
from fold_sim_bridge.scenery import Scenery
from fold_trainer.reference_frames import ReferenceFrame

_PAST_LIMIT_RAD = 0.3  # calibrations differ a little; more than this is a mistake of units


def pose_rad(frame: ReferenceFrame, range_rad: np.ndarray | None) -> np.ndarray:
    """`range_rad` is the calibration of the arms that recorded it, where we have those."""
    if frame.units != "normalised":
        joints_rad = Units(frame.units).to_radians(frame.joints)
    elif range_rad is None:
        raise FoldbotError("normalised joints need the calibration of the rig that recorded them")
    else:
        joints_rad = normalised_to_radians(frame.joints, range_rad)
    past_rad = abs(joints_rad - joints_rad.clip(*LIMITS_RAD))
    if not past_rad.max() < _PAST_LIMIT_RAD:
        raise FoldbotError(
            f"in {frame.units}, {JOINTS[past_rad.argmax()]} is out of range: check --units"
        )
    return joints_rad


def _compare(frame: ReferenceFrame, views: Sequence[np.ndarray]) -> list[str]:
    pairs = zip(CAMERAS, frame.images, views, strict=True)
    return [f"{name}: {alignment.measure(reference, view)}" for name, reference, view in pairs]


def _match_real_overhead(view: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Rotate a (height, width, 3) top view by 180 degrees, and crop it to `reference`'s aspect.

    The real camera has the arms at the bottom. The horizontal fields of view are equal already.
    """
    height, width, _ = view.shape
    margin = max(0, height - width * reference.shape[0] // reference.shape[1]) // 2
    return np.ascontiguousarray(view[margin : height - margin][::-1, ::-1])


def against_simulator(frame: ReferenceFrame, picture: Path) -> list[str]:
    """Draws the simulated arms, at the frame's pose, over it."""
    from fold_sim_bridge.embedded.simulator import EmbeddedSimulator  # needs OpenGL

    joints_rad = pose_rad(frame, None).clip(*LIMITS_RAD)
    scenery = Scenery(real_overhead=frame.has_real_overhead)
    with closing(EmbeddedSimulator(image_size="640x480")) as simulator:
        simulator.reset(garment_for_seed(0), 0, joints_rad, scenery)
        views = simulator.render(garment=False)
    if frame.has_real_overhead:
        views[0] = _match_real_overhead(views[0], frame.images[0])
    findings = _compare(frame, views)
    LivePicture.save(alignment.overlay(frame.images, views, findings), picture)
    return findings


def against_rig(
    frames: Callable[[], ReferenceFrame], rig: Rig, picture: Path, seconds: float | None
) -> list[str]:
    """Visits one frame after another until the operator quits, then parks."""
    frame = frames()
    with closing(Driver(rig)) as driver, closing(LivePicture()) as page:
        pose_rad(frame, driver.followers.range_rad)  # refuse a bad pose before torque goes on
        if (
            input("The arms are about to move. Clear the table around them, then type yes: ")
            != "yes"
        ):
            raise FoldbotError("nothing was moved")
        print(f"Watch {page.url}. Enter: another frame. q, Enter: park and quit. Ctrl-C: hold.")
        driver.arm()
        while True:
            driver.go_to(*driver.way_up(), pose_rad(frame, driver.followers.range_rad))
            _finish_move(driver)
            findings, wants_more = _show(driver, frame, page, picture, seconds)
            if not wants_more:
                break
            frame = frames()
            driver.tick()
        _finish_move(driver)  # parking would clear a fault that came while the operator watched
        driver.park()
        _finish_move(driver)
    return findings


def _finish_move(driver: Driver) -> None:
    driver.wait()
    if driver.guard.mode is Mode.FAULT:
        raise FoldbotError(f"{driver.guard.reason}. The arms are holding")


def _show(
    driver: Driver, frame: ReferenceFrame, page: LivePicture, picture: Path, seconds: float | None
) -> tuple[list[str], bool]:
    """Keep the overlay live. Returns the last findings, and whether another frame is wanted."""

    def views() -> list[np.ndarray]:
        return [feed.latest.pixels for feed in driver.cameras if feed.latest]

    findings, ends_s = (
        _compare(frame, views()),
        time.monotonic() + (np.inf if seconds is None else seconds),
    )
    with ThreadPoolExecutor(1) as pool:  # measuring takes a second; the picture should not wait
        measuring = pool.submit(_compare, frame, views())
        while True:
            driver.tick()
            if measuring.done():
                findings, measuring = measuring.result(), pool.submit(_compare, frame, views())
            page.show(overlay := alignment.overlay(frame.images, views(), findings))
            typed = select.select([sys.stdin] if seconds is None else [], [], [], 0.05)[0]
            if typed or time.monotonic() > ends_s:
                page.save(overlay, picture)
                return findings, bool(typed) and sys.stdin.readline() == "\n"
