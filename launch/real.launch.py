"""The graph with SO-101 arms, real or emulated. It takes every argument of fold.launch.py."""

from fold_bringup.graph import launch_description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return launch_description(robot="so101")
