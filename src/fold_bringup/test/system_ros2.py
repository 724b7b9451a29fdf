"""Runs `ros2` as apt installs it: under a Python that has ROS, but none of our pip packages.

    ./foldbot run python src/fold_bringup/test/system_ros2.py launch fold_bringup sim.launch.py

That Python is also the first `python3` on PATH, as in a shell with no environment activated.
"""

import os
import shutil
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from fold_core.files import cache_folder

COMMAND = (sys.executable, __file__)
# What Jazzy's ros2cli, launch and message packages depend on.
_APT_DISTRIBUTIONS = ("argcomplete", "lark", "numpy", "packaging", "psutil", "pyyaml")
_ROS2 = "import sys, ros2cli.cli; sys.exit(ros2cli.cli.main())"


def create_system_python(directory):
    """Create a virtual environment with links to only `_APT_DISTRIBUTIONS`. Return its Python."""
    shutil.rmtree(directory, ignore_errors=True)
    venv.create(directory, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    for distribution in map(metadata.distribution, _APT_DISTRIBUTIONS):
        for name in {file.parts[0] for file in distribution.files} - {".."}:
            (site_packages / name).symlink_to(distribution.locate_file(name))
    return directory / "bin/python3"


if __name__ == "__main__":
    python = create_system_python(cache_folder("system_python"))
    search_path = [entry for entry in os.get_exec_path() if entry != sysconfig.get_path("scripts")]
    os.environ["PATH"] = os.pathsep.join([str(python.parent), *search_path])
    os.execv(python, [python, "-P", "-c", _ROS2, *sys.argv[1:]])
