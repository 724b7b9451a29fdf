"""`foldbot doctor`: checks a rig from its cables to its policy. It never moves an arm."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fold_core.arm import HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.knobs import HORIZON
from fold_core.planning import Request
from fold_core.robot import Observation, disagreements
from fold_hw_so101.arms import Arms
from fold_hw_so101.collision import find_collision
from fold_hw_so101.devices import Role
from fold_hw_so101.driver import open_cameras
from fold_hw_so101.rig import ArmPair, Rig, both_arms_rad
from fold_policy import sources

_CAMERA_TRIAL_S = 2.5


@dataclass
class Doctor:
    """Each check returns what it found, or raises FoldbotError with the remedy."""

    failures: int = 0
    _poses_rad: dict[Role, np.ndarray] = field(default_factory=dict)

    def examine(self, rig_path: Path | None, checkpoint: str | None, device: str) -> Iterator[str]:
        """One line for each check, as it finishes."""
        try:
            rig = Rig.find(rig_path)
        except FoldbotError as error:
            yield self._failed("rig file", error)
            return
        checks: dict[str, Callable[[], str]] = {
            "followers": lambda: self._arms("follower", rig.followers)
        }
        if leaders := rig.leaders:
            checks |= {
                "leaders": lambda: self._arms("leader", leaders),
                "agreement": self._agreement,
            }
        checks |= {
            "geometry": lambda: _check_poses(rig),
            "cameras": lambda: _cameras(rig),
            "DDS": lambda: _delivery(rig),
            "policy": lambda: _latency(rig, checkpoint, device),
        }
        for name, check in checks.items():
            try:
                yield f"ok    {name}: {check()}"
            except FoldbotError as error:
                yield self._failed(name, error)

    def _failed(self, name: str, error: FoldbotError) -> str:
        self.failures += 1
        return f"FAIL  {name}: {error}"

    def _arms(self, role: Role, pair: ArmPair) -> str:
        with closing(Arms(role, pair)) as arms:
            arms.connect()
            arms.check_calibration()
            state = arms.read_state()
        self._poses_rad[role] = state.joints_rad
        if state.alarms:
            raise FoldbotError(state.alarm_report())
        warmest_c = state.temperature_c.max()
        return f"12 servos answer and match their calibration; the warmest is at {warmest_c:.0f} C"

    def _agreement(self) -> str:
        if len(self._poses_rad) < 2:
            raise FoldbotError("it cannot be checked until the arms above answer")
        if apart := disagreements(self._poses_rad["leader"], self._poses_rad["follower"]):
            raise FoldbotError(
                f"leader and follower differ at {', '.join(apart)}. Put each pair in the same pose "
                "and try again. If they still differ, calibrate both from the same middle pose"
            )
        return "each leader reads within 10 degrees of its follower"


def _check_poses(rig: Rig) -> str:
    for name, pose in ("park_pose", rig.park_pose), ("start_pose", rig.start_pose):
        if pose and (collision := find_collision(rig.geometry, both_arms_rad(pose))):
            raise FoldbotError(f"at {name}, {collision}. Correct the pose or the geometry")
    return "the park and start poses are within the table and arm-to-arm limits"


def _cameras(rig: Rig) -> str:
    """With all of them open, because it is together that they overfill a USB bus."""
    with ExitStack() as stack:
        feeds = [stack.enter_context(closing(feed)) for feed in open_cameras(rig)]
        time.sleep(_CAMERA_TRIAL_S)
        now_s = time.perf_counter()
        if problems := [problem for feed in feeds if (problem := feed.problem(now_s))]:
            raise FoldbotError("; ".join(problems))
        return ", ".join(f"{feed.name} {feed.rate_hz(now_s):.0f} fps" for feed in feeds)


def _delivery(rig: Rig) -> str:
    if not find_spec("rclpy"):
        raise FoldbotError("ROS 2 is not set up: run this as ./foldbot doctor, in a clone")
    from fold_bringup.delivery import measure

    sent, delays_s = measure([(c.height, c.width, 3) for _, c in rig.cameras], rig.rate_hz)
    if len(delays_s) < sent:
        raise FoldbotError(
            f"{len(delays_s)} of {sent} observations arrived. Unset FASTRTPS_DEFAULT_PROFILES_FILE "
            "and RMW_IMPLEMENTATION, and give /dev/shm 512 MB (in Docker, --shm-size)"
        )
    return f"{sent} of {sent} observations arrived, in {1000 * statistics.median(delays_s):.0f} ms"


def _latency(rig: Rig, checkpoint: str | None, device: str) -> str:
    policy = sources.load(sources.resolve(checkpoint, to_run=True), device=device)
    policy.warm_up()
    images = [np.zeros((camera.height, camera.width, 3), np.uint8) for _, camera in rig.cameras]
    times_s = []
    for garment_type, knobs in policy.card.knobs.items():
        began_s = time.perf_counter()
        policy.plan(Request(Observation(images, HOME_RAD), garment_type, HOME_RAD[None], knobs, 0))
        times_s.append(time.perf_counter() - began_s)
    # A chunk has to last through its own planning and through that of the next.
    slowest_s, most_s = max(times_s), HORIZON / policy.card.rate_hz / 2 - 1 / rig.rate_hz
    ticks = slowest_s * rig.rate_hz
    found = f"{checkpoint or 'shipped'} plans in {1000 * slowest_s:.0f} ms, {ticks:.1f} ticks"
    if slowest_s > most_s:
        raise FoldbotError(
            f"{found}; the arms pause above {1000 * most_s:.0f} ms. Use a GPU, fewer candidates or "
            "euler_steps, or a smaller policy"
        )
    return found
