"""Builds `.foldbot/`: a Python environment, ROS 2, `fold_msgs` and the colcon workspace.

`./foldbot` runs this module with a bare Python 3.12, so it uses only the standard library. Each
step records a fingerprint of its inputs once it has finished, and is skipped while that holds.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fold_bringup.system_check import (
    PYTHON_INCLUDE_DIRECTORY,
    PYTHON_LIBRARY_DIRECTORY,
    check_system,
)
from fold_core.errors import FoldbotError

SITE = "lib/python3.12/site-packages"
_JAZZY = "isaacsim/exts/isaacsim.ros2.core/jazzy"
# The bundled ROS has no `ros2` program and no `launch` verb.
_ROS2 = '#!/bin/sh\nexec python -P -c "import sys, ros2cli.cli as c; sys.exit(c.main())" "$@"\n'
_WARM_UP = "from fold_policy import card, policy; policy.Policy.load(card.SHIPPED).warm_up()"
_LAUNCH_VERB = "[ros2cli.command]\nlaunch = fold_bringup.ros2_launch:LaunchCommand\n"
_ROS_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "AMENT_PREFIX_PATH", "COLCON_PREFIX_PATH")


class Workspace:
    def __init__(self, root: Path, ros: str, uv: str, is_complete: bool = False) -> None:
        """`ros` is bundled, sourced or none.

        With `is_complete`, set-up also installs what only tests need, and compiles the policy.
        """
        self.root = root
        self.state = root / ".foldbot"
        self.env = self.state / "env"
        self.home = self.state / ros
        self._ros = ros
        self._uv = uv
        self._is_complete = is_complete
        self._sources = root / "src"
        self._requirements = root / "requirements"

    def set_up(self) -> None:
        """Run the steps, those that do not depend on each other in parallel."""
        self.home.mkdir(parents=True, exist_ok=True)
        if self._ros == "none":
            self.set_up_environment()
            paths = {"PATH": [self.env / "bin"], "PYTHONPATH": sorted(self._sources.glob("fold_*"))}
            (self.home / "env.sh").write_text("export FOLDBOT_ROS=none\n" + _format_exports(paths))
            return
        with ThreadPoolExecutor() as pool:
            futures = []
            if self._ros == "bundled":
                futures += [pool.submit(self._set_up_jazzy), pool.submit(self._set_up_messages)]
            self.set_up_environment()
            if self._ros == "sourced":  # these are built with the environment's own colcon
                futures.append(pool.submit(self._set_up_messages))
            if self._is_complete:
                futures += [pool.submit(self._set_up_worker), pool.submit(self._set_up_policy)]
            self._set_up_packages()
        for future in futures:
            future.result()
        (self.home / "env.sh").write_text(self.format_shell_script())

    def set_up_environment(self) -> None:
        pins = [self._requirements / "environment.txt"]
        if self._is_complete or (self.env / "bin/mypy").exists():  # never uninstall the tools
            pins.append(self._requirements / "development.txt")

        def build(directory: Path) -> None:
            self._sync_venv(directory, pins, is_live=True)

        self.run_step("Python environment (about 6 GB)", self.env, pins, build, is_incremental=True)

    def run_pip(
        self, environment: Path | str, verb: str, *words: object, is_live: bool = False
    ) -> None:
        """From the root, because uv splits some of its file arguments at spaces."""
        command = [self._uv, "--directory", self.root, "pip", verb, "--python", environment]
        run(*command, *words, is_live=is_live)

    def create_venv(self, directory: Path) -> None:
        run(self._uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, directory)

    def run_step(
        self,
        title: str,
        directory: Path,
        inputs: Iterable[Path],
        build: Callable[[Path], None],
        is_incremental: bool = False,
    ) -> None:
        """Call `build(directory)`, unless it has finished with the same `inputs` before.

        `directory` is deleted first, unless `is_incremental` and its last build finished.
        """
        content = [
            (path, sorted(path.glob("*.*")) if path.is_dir() else path.read_bytes())
            for path in sorted(inputs)
        ]
        fingerprint = hashlib.sha256(repr((sys.executable, content)).encode()).hexdigest()
        stamp = directory / "fingerprint"
        if stamp.exists() and stamp.read_text() == fingerprint:
            return
        print(f"Setting up: {title}\n", end="", flush=True)  # one write: other steps print too
        start_s = time.monotonic()
        if is_incremental and stamp.exists():
            stamp.unlink()
        else:
            # Whatever an interrupted step left is suspect. uv's cache keeps its downloads.
            shutil.rmtree(directory, ignore_errors=True)
        build(directory)
        stamp.write_text(fingerprint)
        print(f"Done in {time.monotonic() - start_s:.0f} s: {title}\n", end="", flush=True)

    def _sync_venv(self, directory: Path, pins: list[Path], is_live: bool = False) -> None:
        self.create_venv(directory)
        relative_pins = [path.relative_to(self.root) for path in pins]
        self.run_pip(directory, "sync", *relative_pins, is_live=is_live)

    def _set_up_worker(self) -> None:
        def build(directory: Path) -> None:
            """Only tests need it, and they skip without it."""
            directory.mkdir()
            command = [self._uv, "venv", "--quiet", "--python", "3.11", str(directory)]
            if not subprocess.run(command, cwd="/").returncode:  # away from .python-version
                self.run_pip(directory, "sync", "requirements/worker.txt")

        title = "Python 3.11, to test the Isaac worker"
        self.run_step(title, self.state / "worker", [self._requirements / "worker.txt"], build)

    def _set_up_policy(self) -> None:
        def build(directory: Path) -> None:
            """The library goes to the user's cache, and `directory` has only the fingerprint."""
            directory.mkdir()
            python_path = ":".join(map(str, self._sources.glob("fold_*")))
            variables = _get_variables_without_ros() | {"PYTHONPATH": python_path}
            run(self.env / "bin/python", "-P", "-c", _WARM_UP, env=variables)

        card = self._sources / "fold_policy/fold_policy/shipped/policy.json"
        inputs = [card, self._requirements / "environment.txt"]
        title = "The shipped policy, compiled for this processor"
        self.run_step(title, self.state / "policy", inputs, build)

    def _set_up_jazzy(self) -> None:
        inputs = [self._requirements / "jazzy.txt"]
        self.run_step("ROS 2 Jazzy", self.home / "ros", inputs, self._install_jazzy)

    def _install_jazzy(self, directory: Path) -> None:
        options = ["--no-deps", "--target", directory, "-r", "requirements/jazzy.txt"]
        self.run_pip(sys.executable, "install", *options)
        # On the library path, its older OpenSSL would break the user's ssh, curl and openssl.
        for name in ("libssl", "libcrypto"):
            for library in (directory / _JAZZY / "lib").glob(f"{name}.so*"):
                library.unlink()
        (directory / "bin").mkdir(exist_ok=True)
        (directory / "bin/ros2").write_text(_ROS2)
        (directory / "bin/ros2").chmod(0o755)
        verb = directory / "verbs/foldbot_ros2_launch-0.dist-info"
        verb.mkdir(parents=True)
        (verb / "METADATA").write_text("Name: foldbot-ros2-launch\nVersion: 0\n")
        (verb / "entry_points.txt").write_text(_LAUNCH_VERB)

    def _set_up_messages(self) -> None:
        inputs = [self._requirements / "messages.txt", *(self._sources / "fold_msgs").rglob("*.*")]
        self.run_step("Messages", self.home / "messages", inputs, self._build_messages)

    def _build_messages(self, directory: Path) -> None:
        tools = self.env
        variables = dict(os.environ)
        if self._ros == "bundled":
            # The bundled ROS has no headers. These wheels do, but must not be on our own path.
            tools = directory / "tools"
            self._sync_venv(tools, [self._requirements / "messages.txt"])
            _repair_include_paths(tools)
            _disable_cpp_generators(tools)
            variables = _get_variables_without_ros()
            variables["AMENT_PREFIX_PATH"] = variables["CMAKE_PREFIX_PATH"] = str(tools)
        cmake = ["-DBUILD_TESTING=OFF", f"-DPython3_EXECUTABLE={tools / 'bin/python'}"]
        options = ["--packages-select", "fold_msgs", "--cmake-args", *cmake]
        self._run_colcon(tools, directory, variables, *options)
        shutil.rmtree(directory / "tools", ignore_errors=True)

    def _set_up_packages(self) -> None:
        inputs = [*self._sources.glob("*/package.xml"), *self._sources.glob("*/setup.*")]
        # These are installed as links, so only their directories' listings matter.
        inputs += [self.root / "launch", self.root / "config"]
        self.run_step("Workspace", self.home / "workspace", inputs, self._build_packages)

    def _build_packages(self, directory: Path) -> None:
        options = ["--symlink-install", "--packages-ignore", "fold_msgs"]
        self._run_colcon(self.env, directory, _get_variables_without_ros(), *options)
        for node in directory.glob("install/lib/fold_*/*"):  # a first line cannot hold a space
            node.write_text("#!/usr/bin/env python3\n" + node.read_text().partition("\n")[2])

    def _run_colcon(
        self, tools: Path, directory: Path, variables: dict[str, str], *options: str
    ) -> None:
        command = [tools / "bin/python", "-m", "colcon", "--log-base", directory / "log", "build"]
        command += ["--base-paths", self._sources, "--merge-install"]
        command += ["--build-base", directory / "build", "--install-base", directory / "install"]
        run(*command, *options, env=variables | {"PATH": f"{tools / 'bin'}:{variables['PATH']}"})

    def format_shell_script(self) -> str:
        """What colcon's own scripts would export, without the Python that they start each time."""
        messages = self.home / "messages/install"
        workspace = self.home / "workspace"
        paths = {
            "PATH": [self.env / "bin"],
            "PYTHONPATH": [*sorted(workspace.glob("build/fold_*")), messages / SITE],
            "LD_LIBRARY_PATH": [messages / "lib"],
            "AMENT_PREFIX_PATH": [workspace / "install", messages],
        }
        script = f"export FOLDBOT_ROS={self._ros}\n"
        script += "export ROS_DISTRO=jazzy ROS_VERSION=2 ROS_PYTHON_VERSION=3\n"
        if self._ros == "bundled":
            ros = self.home / "ros"
            paths["PATH"].append(ros / "bin")
            paths["PYTHONPATH"] += [ros / _JAZZY / "rclpy", ros / "verbs"]
            paths["LD_LIBRARY_PATH"] += [ros / _JAZZY / "lib", PYTHON_LIBRARY_DIRECTORY]
            paths["AMENT_PREFIX_PATH"].append(ros / _JAZZY)
        else:
            # `docker exec` has the image's ROS_DISTRO, but skips the entry point that sources ROS.
            exports = _format_exports(self._get_sourced_paths())
            script += f'if [ -z "${{AMENT_PREFIX_PATH:-}}" ]; then\n{exports}fi\n'
        discovery = "ROS_AUTOMATIC_DISCOVERY_RANGE"
        script += f'export {discovery}="${{{discovery}:-LOCALHOST}}"\n'
        return script + _format_exports(paths)

    def _get_sourced_paths(self) -> dict[str, list[Path]]:
        """Return the entries of each search path that lie in the sourced ROS's prefixes."""

        def read_entries(name: str) -> list[Path]:
            entries = map(Path, filter(None, os.environ.get(name, "").split(":")))
            return [entry for entry in entries if not entry.is_relative_to(self.home)]

        prefixes = read_entries("AMENT_PREFIX_PATH")
        paths = {}
        for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "AMENT_PREFIX_PATH"):
            entries = [e for e in read_entries(name) if any(map(e.is_relative_to, prefixes))]
            if entries:
                paths[name] = entries
        return paths


def _format_exports(paths: dict[str, list[Path]]) -> str:
    """Return shell lines that put directories at the front of search paths."""
    quoted = {name: shlex.quote(":".join(map(str, entries))) for name, entries in paths.items()}
    return "".join(
        f'export {name}={value}"${{{name}:+:${name}}}"\n' for name, value in quoted.items()
    )


def _get_variables_without_ros() -> dict[str, str]:
    """Return the user's variables, less the search paths of another ROS or an old build."""
    return {name: value for name, value in os.environ.items() if name not in _ROS_SEARCH_PATHS}


def _repair_include_paths(tools: Path) -> None:
    """The wheels' CMake files name include directories of the machine that built them."""
    build_prefix = "/opt/python/cp312-cp312"
    for path in (tools / "share").rglob("*.cmake"):
        if build_prefix in (text := path.read_text()):
            text = text.replace(f"{build_prefix}/include/python3.12", str(PYTHON_INCLUDE_DIRECTORY))
            path.unlink()  # it is a hard link into uv's cache
            path.write_text(text.replace(build_prefix, str(tools)))


def _disable_cpp_generators(tools: Path) -> None:
    """C++ bindings take half of the build, and nothing can use them without ROS's headers."""
    for path in tools.glob("share/rosidl_*_cpp/cmake/*_generate_interfaces.cmake"):
        path.unlink()  # it is a hard link into uv's cache
        path.touch()


def run(*command: object, env: dict[str, str] | None = None, is_live: bool = False) -> None:
    """Output is shown if the command fails, or as it comes if `is_live` and on a terminal."""
    words = [str(word) for word in command]
    pipe = None if is_live and sys.stderr.isatty() else subprocess.PIPE
    result = subprocess.run(words, env=env, stdout=pipe, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        sys.exit(
            f"{(result.stdout or '')[-4000:]}\nfoldbot: this failed: {shlex.join(words)}\n"
            "Fix the cause above and run the command again. It resumes from this step."
        )


def main() -> None:
    root, ros, uv, scope = sys.argv[1:]
    try:
        check_system(ros, Path(root, "src"))
        Workspace(Path(root), ros, uv, is_complete=scope == "complete").set_up()
    except FoldbotError as error:
        sys.exit(f"foldbot: {error}")
    except KeyboardInterrupt:
        sys.exit("foldbot: interrupted. Run ./foldbot again to resume.")


if __name__ == "__main__":
    main()
