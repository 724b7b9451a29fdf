"""The whole graph, for any robot. `--show-args` lists the arguments."""

from fold_bringup.graph import launch_description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return launch_description()
