"""Finds the Python that has foldbot's dependencies. It uses only the standard library.

apt's `ros2` always runs under the system Python, so its own interpreter says nothing.
"""

import shutil
import subprocess
from importlib import metadata

from fold_core.errors import FoldbotError

_PRINT_MISSING_MODULES = """
from importlib.util import find_spec
names = "lerobot", "mujoco", "pydantic_core", "rosbags", "torch"
print(*(name for name in names if not find_spec(name)), sep=", ")
"""


def find_node_python() -> str:
    """Return the `python3` on PATH or, if that lacks a dependency, the one at build time."""
    problems = []
    for python in dict.fromkeys(filter(None, [shutil.which("python3"), _get_build_python()])):
        if not shutil.which(python):
            problems.append(f"{python} no longer exists")
            continue
        command = [python, "-P", "-c", _PRINT_MISSING_MODULES]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            problems.append(f"{python} is not a working Python 3.12")
        elif missing_modules := result.stdout.strip():
            problems.append(f"{python} lacks {missing_modules}")
        else:
            return python
    raise FoldbotError(
        f"no Python has foldbot's dependencies: {'; '.join(problems)}. Activate the environment "
        "that has requirements/environment.txt or, in a clone, run: source <(./foldbot env)"
    )


def _get_build_python() -> str | None:
    """Return the path that `setup.py` stored in the package's metadata."""
    urls = metadata.metadata("fold_bringup").get_all("Project-URL", [])
    return dict(url.split(", ", 1) for url in urls).get("Python")
