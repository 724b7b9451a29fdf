"""Plays a bag to a policy, and compares its commands with the recorded ones. No arm is driven."""

from fold_bringup.graph import launch_description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return launch_description(robot="replay")
