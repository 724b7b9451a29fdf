"""What the endurance runs share: a launch to start and end, and a node that watches it."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from fold_ros import messages, qos

PATIENCE_S = 120


@contextmanager
def launched(
    log: Path, *words: str, prefix: Sequence[str] = ()
) -> Iterator[subprocess.Popen[bytes]]:
    """`words` are a launch file and its arguments. Ctrl-C ends it."""
    with log.open("wb") as file:
        launch = subprocess.Popen(
            [*prefix, "ros2", "launch", "fold_bringup", *words],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        yield launch
    except BaseException:
        print(log.read_text()[-6000:], file=sys.stderr)
        raise
    finally:
        with suppress(ProcessLookupError):
            os.killpg(launch.pid, signal.SIGINT)
        launch.wait()


def in_namespaces(kinds: str) -> None:
    """Start this script again as the root of new namespaces: `n` for network, `m` for mounts."""
    if not os.environ.get("FOLDBOT_UNSHARED"):
        command = ["unshare", f"-r{kinds}", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {"FOLDBOT_UNSHARED": "1"})


def shell(*lines: str, prefix: Sequence[str] = ()) -> None:
    subprocess.run([*prefix, "sh", "-ec", "\n".join(lines)], check=True)


def conclude(figures: dict[str, Any], faults: Sequence[str]) -> None:
    print(json.dumps(figures | {"faults": faults}, indent=2))
    sys.exit(bool(faults))


class Watcher:
    """Logs the joints on one topic, by when they came."""

    def __init__(self, topic: str) -> None:
        rclpy.init()
        self._node, self._log = rclpy.create_node("watcher"), list[tuple[float, JointState]]()
        self.launch: subprocess.Popen[bytes] | None = None  # one that must not end meanwhile
        self._node.create_subscription(JointState, topic, self._hear, qos.EVERY_MESSAGE)

    def joints_rad(self, since_s: float = 0) -> np.ndarray:
        """(n, 12), leaving out servos' goals while their torque is off."""
        late = [each for at_s, each in self._log if at_s >= since_s and all(each.effort)]
        return np.reshape([messages.joints_of(each) for each in late], (-1, 12))

    def steps_rad(self, since_s: float = 0) -> np.ndarray:
        return abs(np.diff(self.joints_rad(since_s), axis=0))

    def is_moving(self) -> bool:
        return bool(self.steps_rad(time.monotonic() - 0.3).sum() > 0.05)

    def until(self, condition: Callable[[], object]) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            if time.monotonic() > deadline_s or (self.launch and self.launch.poll() is not None):
                raise RuntimeError(f"the launch ended, or nothing happened for {PATIENCE_S} s")
            rclpy.spin_once(self._node, timeout_sec=0.02)

    def wait(self, seconds: float) -> None:
        ends_s = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > ends_s)

    def call(self, service: str) -> Trigger.Response:
        client = self._node.create_client(Trigger, service)
        self.until(client.service_is_ready)
        self.wait(0.3)  # the server learns of its client a moment later
        self.until((answer := client.call_async(Trigger.Request())).done)
        self._node.destroy_client(client)
        return answer.result()

    def _hear(self, message: JointState) -> None:
        self._log.append((time.monotonic(), message))
