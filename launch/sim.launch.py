"""The graph with a simulated robot. It takes every argument of fold.launch.py."""

from fold_bringup.graph import launch_description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return launch_description(robot="mujoco")
