"""`./foldbot`'s own behaviour. Every run of the suite has already exercised its steps."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fold_bringup import system_check, workspace
from fold_core.errors import FoldbotError

ROOT = Path(__file__).resolve().parents[3]
REQUIREMENTS = system_check.read_requirements(ROOT.glob("src/*/package.xml"))


@pytest.fixture
def ros_prefix(tmp_path, monkeypatch):
    """A sourced ROS that has the manifest of each required package."""
    prefix = tmp_path / "opt ros"
    for name in REQUIREMENTS:
        write_manifest(prefix, name, "10.0.0")
    monkeypatch.setenv("ROS_DISTRO", "jazzy")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(prefix))
    return prefix


def write_manifest(prefix, name, version):
    path = prefix / "share" / name / "package.xml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<package><version>{version}</version></package>")


@pytest.mark.parametrize("is_incremental", [False, True])
def test_a_step_is_redone_after_an_interruption_or_a_change(tmp_path, is_incremental):
    pins = tmp_path / "pins"
    directory_existed = []

    def build(directory):
        directory_existed.append(directory.exists())
        directory.mkdir(exist_ok=True)
        if len(directory_existed) == 1:
            raise KeyboardInterrupt

    def run_step():
        steps = workspace.Workspace(tmp_path, "bundled", "uv")
        steps.run_step("Step", tmp_path / "step", [pins], build, is_incremental)

    pins.write_text("a==1")
    with pytest.raises(KeyboardInterrupt):
        run_step()
    run_step()
    run_step()
    assert directory_existed == [False, False]  # the half-built directory was deleted first
    pins.write_text("a==2")
    run_step()
    assert directory_existed == [False, False, is_incremental]


@pytest.mark.parametrize("is_complete", [False, True])
def test_only_a_complete_set_up_compiles_and_installs_what_tests_need(tmp_path, is_complete):
    inputs_by_directory = {}

    class RecordingWorkspace(workspace.Workspace):
        def run_step(self, title, directory, inputs, build, is_incremental=False):
            inputs_by_directory[directory.name] = [path.name for path in inputs]

    RecordingWorkspace(tmp_path, "bundled", "uv", is_complete).set_up()

    assert inputs_by_directory.keys() >= {"env", "ros", "messages", "workspace"}
    assert ("worker" in inputs_by_directory) == is_complete
    assert ("policy" in inputs_by_directory) == is_complete
    assert ("development.txt" in inputs_by_directory["env"]) == is_complete


def test_missing_system_packages_are_named(tmp_path):
    command = [sys.executable, "-m", workspace.__name__, tmp_path, "bundled", "uv", "runtime"]
    variables = {"PATH": str(tmp_path), "PYTHONPATH": os.environ["PYTHONPATH"]}

    result = subprocess.run(command, env=variables, capture_output=True, text=True)

    assert result.returncode == 1
    assert "sudo apt install g++ make" in result.stderr


def test_a_complete_sourced_ros_is_accepted(ros_prefix):
    write_manifest(ros_prefix, "rclpy", "7.1.11")

    system_check.check_system("sourced", ROOT / "src")


@pytest.mark.parametrize("name", ["diagnostic_updater", "rosidl_default_generators", "ros2launch"])
def test_a_missing_ros_package_is_named_with_its_apt_command(ros_prefix, name):
    (ros_prefix / "share" / name / "package.xml").unlink()

    with pytest.raises(FoldbotError, match=f"apt install ros-jazzy-{name.replace('_', '-')}$"):
        system_check.check_system("sourced", ROOT / "src")


def test_an_old_rclpy_is_named_with_its_apt_command(ros_prefix):
    write_manifest(ros_prefix, "rclpy", "7.1.9")

    with pytest.raises(FoldbotError, match=r"7\.1\.9.*7\.1\.11.*apt install ros-jazzy-rclpy$"):
        system_check.check_system("sourced", ROOT / "src")


def test_a_colcon_workspace_is_checked_at_launch(tmp_path, monkeypatch):
    write_manifest(tmp_path, "rclpy", "7.1.3")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path), prepend=os.pathsep)

    with pytest.raises(FoldbotError, match=r"apt install ros-jazzy-rclpy$"):
        system_check.check_installed_packages(["fold_trainer"])  # through its dependencies


def test_the_environment_finds_a_sourced_ros_again_in_docker_exec(ros_prefix, monkeypatch):
    (ros_prefix / "bin").mkdir()
    (ros_prefix / "bin/ros2").write_text('#!/bin/sh\necho "$PYTHONPATH"\n')
    (ros_prefix / "bin/ros2").chmod(0o755)
    monkeypatch.setenv("PATH", str(ros_prefix / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ros_prefix / workspace.SITE))
    script = workspace.Workspace(ros_prefix.parent, "sourced", "uv").format_shell_script()
    image_variables = {"PATH": os.defpath, "ROS_DISTRO": "jazzy"}

    output = subprocess.check_output(["bash", "-euc", f"{script}ros2"], env=image_variables)

    assert output.decode().strip().endswith(f":{ros_prefix / workspace.SITE}")


def test_the_robot_image_installs_every_required_ros_package():
    words = (ROOT / "docker/robot.Dockerfile").read_text().split()

    assert set(map(system_check.get_apt_name, REQUIREMENTS)) - set(words) == set()


def test_another_ros_distribution_is_refused():
    variables = {"PATH": os.environ["PATH"], "ROS_DISTRO": "humble"}
    done = subprocess.run([ROOT / "foldbot", "demo"], env=variables, capture_output=True, text=True)
    assert done.returncode == 1
    assert "'humble' is sourced, but foldbot needs Jazzy" in done.stderr


@pytest.mark.parametrize("command", [[ROOT / "foldbot"], [sys.executable, "-m", "fold_bringup"]])
def test_the_version_is_the_projects(command):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert subprocess.check_output([*command, "--version"], text=True) == f"foldbot {version}\n"


@pytest.mark.parametrize("subcommand", [[], ["demo"]])
def test_h_prints_the_help(subcommand):
    command = [sys.executable, "-m", "fold_bringup", *subcommand, "-h"]

    assert subprocess.check_output(command, text=True).startswith("Usage: foldbot")
