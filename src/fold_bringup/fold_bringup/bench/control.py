"""The wall time that one command takes, through the real policy and executor nodes.

This process is the robot: it sends three 640x480 frames and its joints at 30 Hz, and never waits.
The policy takes 200 ms longer than it needs. The peer is the executor waiting for each plan.
"""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from fold_bringup.bench.trial import Figures, Trial
from fold_core.errors import FoldbotError
from fold_core.processes import signal_when_orphaned

_DELAY_S, _PATIENCE_S = 0.2, 300


def ours(trial: Trial) -> Figures:
    return _drive(900 * trial.size, blocking=False)


def peer(trial: Trial) -> Figures:
    return _drive(300 * trial.size, blocking=True)


def _drive(ticks: int, *, blocking: bool) -> Figures:
    import rclpy
    from rclpy.experimental import EventsExecutor

    from fold_bringup.bench.still_robot import RATE_HZ, StillRobot
    from fold_bringup.isolation import enter_private_domain
    from fold_bringup.middleware import ros_environment

    enter_private_domain()  # a rig that runs beside it must not receive its commands
    os.environ.update(ros_environment("loopback"))
    namespace = "/bench"
    with ExitStack() as stack:
        stack.enter_context(_node("policy", namespace, policy_delay_s=_DELAY_S, device="cpu"))
        stack.enter_context(_node("executor", namespace, robot="external", lockstep=blocking))
        rclpy.init()
        stack.callback(rclpy.try_shutdown)
        robot, executor = StillRobot(namespace, ticks), EventsExecutor()
        stack.callback(robot.destroy_node)
        executor.add_node(robot)
        deadline_s = time.monotonic() + _PATIENCE_S + ticks * _DELAY_S
        while robot.result is None:
            executor.spin_once(timeout_sec=0.1)
            if time.monotonic() > deadline_s:
                raise FoldbotError("the graph did not finish: the lines above say why")
    intervals_s = np.diff(robot.commanded_s)
    return {
        "seconds": intervals_s.mean(),
        "commands": len(robot.commanded_s),
        "starved_ticks": robot.result.starved_ticks,
        "skipped_ticks": robot.result.lost_frames,
        "jitter_p99_ms": 1e3 * np.quantile(abs(intervals_s - 1 / RATE_HZ), 0.99),
        "camera_to_sent_p50_ms": 1e3 * np.median(robot.sending_s),
        "camera_to_command_p50_ms": 1e3 * np.median(robot.answering_s),
        "camera_to_policy_p50_ms": 1e3 * np.median(robot.waits_s),
    }


@contextmanager
def _node(name: str, namespace: str, **parameters: Any) -> Iterator[None]:
    from ament_index_python import get_package_prefix

    command = [f"{get_package_prefix('fold_policy')}/lib/fold_policy/{name}", "--ros-args"]
    command += ["-r", f"__ns:={namespace}"]
    for key, value in parameters.items():
        command += ["-p", f"{key}:={str(value).lower()}"]
    with subprocess.Popen(command, preexec_fn=lambda: signal_when_orphaned(signal.SIGTERM)) as node:
        try:
            yield
        finally:
            node.terminate()
