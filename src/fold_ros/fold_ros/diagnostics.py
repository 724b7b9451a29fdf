"""A node's `/diagnostics` publisher."""

from diagnostic_updater import Updater
from rclpy.node import Node

from fold_ros.running import every


def create_updater(node: Node, hardware_id: str) -> Updater:
    """Return an Updater on the steady clock, which reports while simulated time is paused too."""
    updater = Updater(node)
    updater.timer.cancel()
    every(node, updater.period, updater.update)
    updater.setHardwareID(hardware_id)
    return updater
