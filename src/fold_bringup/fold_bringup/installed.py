"""ROS for a foldbot that pip installed: a clone's workspace, but in the user's cache."""

import hashlib
import os
import shutil
import site
import sys
from contextlib import redirect_stdout
from pathlib import Path

from filelock import FileLock

from fold_bringup.system_check import check_system
from fold_bringup.workspace import SITE, Workspace
from fold_core.errors import FoldbotError
from fold_core.files import cache_folder

_FILES = Path(__file__).with_name("workspace_files")  # only a wheel has it
_MARKER = "share/ament_index/resource_index/packages/fold_bringup"


class _Overlay(Workspace):
    def set_up_environment(self) -> None:
        inputs = [self.root / "pyproject.toml", self.root / "requirements/environment.txt"]
        self.run_step("What ROS imports", self.env, inputs, self._overlay)

    def _overlay(self, folder: Path) -> None:
        """Sees the user's packages. ROS's old setuptools and empy stay out of their way."""
        self.create_venv(folder)
        self.run_pip(folder, "install", "--group", "ros", "-c", "requirements/environment.txt")
        sites = dict.fromkeys([str(_FILES.parents[1]), *site.getsitepackages()])
        lines = (f"import site; site.addsitedir({each!r})\n" for each in sites)
        (folder / SITE / "foldbot.pth").write_text("".join(lines))


def has_ros() -> bool:
    prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    return any(Path(prefix, _MARKER).exists() for prefix in prefixes if prefix)


def with_ros(command: list[str]) -> list[str]:
    """The command, led by whatever it takes to find our ROS packages."""
    if has_ros():
        return command
    return ["bash", "-c", 'source "$0" && exec "$@"', str(environment_script()), *command]


def need_ros() -> None:
    """For a command that runs nodes. Without ROS, this process starts again with it."""
    if not has_ros():
        os.execvp("bash", with_ros(["python", "-P", "-m", "fold_bringup", *sys.argv[1:]]))


def environment_script() -> Path:
    """Sets up whatever is missing first."""
    ros = os.environ.get("FOLDBOT_ROS") or ("sourced" if "ROS_DISTRO" in os.environ else "bundled")
    if ros == "none" or not _FILES.is_dir():
        raise FoldbotError(
            "this needs ROS 2: run it through ./foldbot with FOLDBOT_ROS unset, or source the "
            "workspace that built fold_bringup"
        )
    from uv import find_uv_bin  # a wheel depends on it; a colcon workspace need not

    files = sorted(path for path in _FILES.rglob("*.*") if path.suffix != ".pyc" and path.is_file())
    content = [path.read_bytes() for path in (*files, _FILES.with_name("workspace.py"))]
    name = hashlib.sha256(repr((str(_FILES), content)).encode()).hexdigest()[:12]
    workspace = _Overlay(cache_folder("ros").resolve() / name, ros, find_uv_bin())
    with FileLock(workspace.root / "lock"), redirect_stdout(sys.stderr):
        if not (workspace.home / "ready").exists():
            check_system(ros, _FILES / "src")
            _lay_out(workspace.root)
            workspace.set_up()
            (workspace.home / "ready").touch()
    return workspace.home / "env.sh"


def _lay_out(root: Path) -> None:
    """As a clone is, with links to the installed modules."""
    shutil.copytree(_FILES, root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    links = {root / "src/fold_bringup" / name: root / name for name in ("launch", "config")}
    for package in (path.parent for path in root.glob("src/*/setup.py")):
        links[package / package.name] = _FILES.parents[1] / package.name
    for link, target in links.items():
        link.unlink(missing_ok=True)
        link.symlink_to(target)
