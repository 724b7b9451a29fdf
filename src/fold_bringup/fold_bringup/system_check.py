"""Names the system and ROS packages that are missing, with the apt command that installs them.

Both set-up and `ros2 launch` import this module, so it uses only the standard library.
"""

import os
import shutil
import sys
import sysconfig
from collections.abc import Collection, Iterable
from ctypes.util import find_library
from pathlib import Path
from xml.etree import ElementTree

from fold_core.errors import FoldbotError

PYTHON_LIBRARY_DIRECTORY = Path(sysconfig.get_config_var("LIBDIR"))
PYTHON_INCLUDE_DIRECTORY = Path(sysconfig.get_path("include"))
_RUNTIME_TAGS = ("depend", "exec_depend")
_BUILD_TAGS = ("buildtool_depend", "build_depend")


def check_system(ros: str, source_directory: Path) -> None:
    """Raise FoldbotError if set-up would fail. `ros` is bundled, sourced or none."""
    distribution = os.environ.get("ROS_DISTRO", "")
    if ros == "sourced" and distribution != "jazzy":
        raise FoldbotError(f"ROS 2 '{distribution}' is sourced, but foldbot needs Jazzy, or no ROS")
    if ros == "sourced" and not os.environ.get("AMENT_PREFIX_PATH"):
        raise FoldbotError(
            "ROS_DISTRO is set, but AMENT_PREFIX_PATH is not. Run: source /opt/ros/jazzy/setup.bash"
        )
    if ros == "bundled" and (sys.platform, os.uname().machine) != ("linux", "x86_64"):
        raise FoldbotError("the bundled ROS 2 is for Linux on x86-64. Install and source Jazzy")
    problems = dict.fromkeys(_find_missing_system_packages(ros), "missing")
    if ros == "sourced":
        problems |= _find_ros_problems(read_requirements(source_directory.glob("*/package.xml")))
    _raise_problems(problems)


def check_installed_packages(package_names: Iterable[str]) -> None:
    """Raise FoldbotError if a run-time dependency of these built foldbot packages is unmet."""
    manifests = {}
    pending_names = set(package_names)
    while pending_names:
        name = pending_names.pop()
        if not (manifest := find_manifest(name)):
            raise FoldbotError(f"the package {name} is not built. Build and source all of foldbot")
        manifests[name] = manifest
        dependencies = _read_dependencies(manifest, _RUNTIME_TAGS)
        pending_names |= {name for name in dependencies if name.startswith("fold_")}
        pending_names -= manifests.keys()
    requirements = read_requirements(manifests.values(), _RUNTIME_TAGS)
    requirements.pop("ros2launch", None)  # the bundled ROS launches without it
    _raise_problems(_find_ros_problems(requirements))


def read_requirements(
    manifests: Iterable[Path], tags: Collection[str] = _RUNTIME_TAGS + _BUILD_TAGS
) -> dict[str, str]:
    """Return the minimum version of each ROS package, other than ours, that the manifests name."""
    requirements: dict[str, str] = {}
    for manifest in manifests:
        for name, version in _read_dependencies(manifest, tags).items():
            if not name.startswith(("fold_", "python3-")):  # pip provides the Python libraries
                requirements[name] = max(version, requirements.get(name, "0"), key=_parse_version)
    return requirements


def find_manifest(package_name: str) -> Path | None:
    """Return the `package.xml` of a package in the sourced workspaces."""
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    paths = (Path(prefix, "share", package_name, "package.xml") for prefix in prefixes)
    return next((path for path in paths if path.exists()), None)


def get_apt_name(package_name: str) -> str:
    return f"ros-jazzy-{package_name.replace('_', '-')}"


def _read_dependencies(manifest: Path, tags: Collection[str]) -> dict[str, str]:
    return {
        str(element.text): element.get("version_gte", "0")
        for element in ElementTree.parse(manifest).getroot()
        if element.tag in tags
    }


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _find_ros_problems(requirements: dict[str, str]) -> dict[str, str]:
    """Return what is wrong with each unmet requirement, by its apt package."""
    problems = {}
    for name, min_version in sorted(requirements.items()):
        if not (manifest := find_manifest(name)):
            problems[get_apt_name(name)] = "missing"
            continue
        version = ElementTree.parse(manifest).findtext("version", "0").strip()
        if _parse_version(version) < _parse_version(min_version):
            problems[get_apt_name(name)] = f"{version}, and foldbot needs {min_version} or later"
    return problems


def _find_missing_system_packages(ros: str) -> list[str]:
    is_present: dict[str, object] = {
        "g++": shutil.which("c++"),
        "make": shutil.which("make"),
        "python3.12-dev": (PYTHON_INCLUDE_DIRECTORY / "Python.h").exists()
        and any(PYTHON_LIBRARY_DIRECTORY.glob("libpython3.12.so*")),
        "openssl": shutil.which("openssl"),
        "libegl1": find_library("EGL"),
        "libegl-mesa0": find_library("EGL_mesa") or find_library("EGL_nvidia"),
        "libopengl0": find_library("OpenGL"),
    }
    # Training compiles the network, and needs nothing more.
    required_packages = ("g++", "python3.12-dev") if ros == "none" else is_present
    return [package for package in required_packages if not is_present[package]]


def _raise_problems(problems: dict[str, str]) -> None:
    if problems:
        details = "; ".join(f"{package} is {problem}" for package, problem in problems.items())
        raise FoldbotError(
            f"{details}. Run: sudo apt update && sudo apt install {' '.join(problems)}"
        )
