"""`ros2 launch` under a Python that has ROS but none of our pip packages, as apt's does."""

import os
import subprocess

import pytest
import system_ros2
from graph_tools import PATIENCE_S, launched

from fold_bringup import node_python
from fold_bringup.launch_arguments import LAUNCH_ARGUMENTS
from fold_core.errors import FoldbotError


@pytest.fixture
def system_python(tmp_path):
    return system_ros2.create_system_python(tmp_path / "system")


def test_a_bad_argument_is_named_before_any_node_starts(tmp_path):
    with launched(tmp_path, "real", "handover_s:=-1", ros2_command=system_ros2.COMMAND) as launch:
        assert launch.process.wait(PATIENCE_S) == 1

    assert "launch argument: handover_s" in launch.log
    assert "process started" not in launch.log


def test_show_args_lists_every_argument():
    command = [*system_ros2.COMMAND, "launch", "fold_bringup", "real.launch.py", "--show-args"]

    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert all(name in output for name in LAUNCH_ARGUMENTS)


def test_the_system_python_lacks_our_packages(system_python):
    result = subprocess.run([system_python, "-c", "import pydantic"], capture_output=True)

    assert b"No module named 'pydantic'" in result.stderr


def test_without_any_environment_the_error_names_each_python(system_python, monkeypatch):
    monkeypatch.setenv("PATH", f"{system_python.parent}{os.pathsep}{os.defpath}")
    monkeypatch.setattr(node_python, "_get_build_python", lambda: "/deleted/bin/python3")

    with pytest.raises(
        FoldbotError, match=r"python3 lacks lerobot.*/deleted/bin/python3 no longer"
    ):
        node_python.find_node_python()
