"""Launching the real graph from a test, and talking to it."""

import fcntl
import os
import signal
import subprocess
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import rclpy
import yaml
from rclpy.action import ActionClient
from rosbags.highlevel import AnyReader
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from fold_dagger.recording import EVERY_TICK
from fold_ros import qos

PATIENCE_S = 120
_DISCOVERY_S = 0.2  # a server learns of a new client a moment later, and drops its reply until then
# On the wall clock no two runs are alike, and the policy fails about one in twenty.
folds_in_real_time = pytest.mark.flaky(reruns=1)


class Launch:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, text):
        deadline_s = time.monotonic() + PATIENCE_S
        while text not in self.log:
            assert self.process.poll() is None, self.log
            assert time.monotonic() < deadline_s, self.log
            time.sleep(0.05)

    def nodes(self):
        children = psutil.Process(self.process.pid).children()
        return {Path(child.cmdline()[1]).name: child for child in children}


@contextmanager
def launched(tmp_path, name, *arguments, terminal=None, ros2_command=("ros2",)):
    """`name` is one of our launch files, or the Path of another.

    `terminal` is a pseudo-terminal to run under, as in an operator's shell.
    """
    launch_file = [name] if isinstance(name, Path) else ["fold_bringup", f"{name}.launch.py"]
    command = [*ros2_command, "launch", *launch_file, *arguments]
    take_terminal = terminal and (lambda: fcntl.ioctl(0, termios.TIOCSCTTY))
    with (
        (tmp_path / "launch.log").open("w") as log,
        subprocess.Popen(
            command,
            stdin=terminal or subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=take_terminal,
        ) as process,
    ):
        try:
            yield Launch(process, tmp_path / "launch.log")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
            print((tmp_path / "launch.log").read_text())  # pytest shows it if the test failed


def wait(node, future):
    rclpy.spin_until_future_complete(node, future, timeout_sec=PATIENCE_S)
    assert future.done()
    return future.result()


def spin_until(node, condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline_s
        rclpy.spin_once(node, timeout_sec=0.05)


def spin_for(node, seconds):
    ends_s = time.time() + seconds
    spin_until(node, lambda: time.time() > ends_s)


def listen(node, topic, kind=JointState, profile=qos.EVERY_MESSAGE):
    heard = []
    node.create_subscription(kind, topic, heard.append, profile)
    return heard


def client(node, kind, name):
    action = ActionClient(node, kind, name)
    assert action.wait_for_server(PATIENCE_S)
    spin_for(node, _DISCOVERY_S)
    return action


def ros2(*words):
    done = subprocess.run(["ros2", *words], capture_output=True, text=True, timeout=PATIENCE_S)
    return done.stdout + done.stderr


def counts(bag):
    with AnyReader([bag]) as reader:
        return {reader.topics[f"/{topic}"].msgcount for topic in EVERY_TICK}


def call(node, name, kind=Trigger, **fields):
    service = node.create_client(kind, name)
    assert service.wait_for_service(PATIENCE_S)
    spin_for(node, _DISCOVERY_S)
    return wait(node, service.call_async(kind.Request(**fields)))


def labels(bag):
    metadata = yaml.safe_load((bag / "metadata.yaml").read_text())
    return metadata["rosbag2_bagfile_information"]["custom_data"]
