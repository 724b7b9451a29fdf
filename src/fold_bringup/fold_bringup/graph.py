"""The launch description: starts the nodes that `preflight` lists, and stops them together.

`ros2 launch` imports this module under the system Python, so it uses only ROS and the standard
library. So must every foldbot module that it imports.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnProcessIO, OnShutdown
from launch.events import Shutdown as ShutdownEvent
from launch.events.process import ProcessExited, ProcessIO
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from fold_bringup.isolation import lock_node_names
from fold_bringup.launch_arguments import LAUNCH_ARGUMENTS
from fold_bringup.middleware import get_middleware_warning, ros_environment
from fold_bringup.node_python import find_node_python
from fold_bringup.node_spec import NodeSpec
from fold_bringup.shared_memory import free_abandoned_segments
from fold_bringup.system_check import check_installed_packages
from fold_core.errors import FoldbotError
from launch import Action, LaunchContext, LaunchDescription

_PARK_TIMEOUT_S = "25"  # before launch turns an unanswered SIGINT into SIGTERM
_COMPLETION_REASON = "all episodes have ended"


def launch_description(robot: str = "mujoco") -> LaunchDescription:
    """`robot` is the default of the launch argument of that name."""
    defaults = {name: argument.default for name, argument in LAUNCH_ARGUMENTS.items()}
    defaults["robot"] = robot
    declarations = [
        DeclareLaunchArgument(name, default_value=defaults[name], description=argument.description)
        for name, argument in LAUNCH_ARGUMENTS.items()
    ]
    # Ahead of the declarations, which hide whether an argument was set or took its default.
    start = OpaqueFunction(function=_start_graph, args=[robot])
    return LaunchDescription([start, *declarations])


def _start_graph(context: LaunchContext, default_robot: str) -> list[Action]:
    python = find_node_python()
    response = _run_preflight(python, _get_configurations(context), default_robot)
    nodes = [NodeSpec(**fields) for fields in response["nodes"]]
    check_installed_packages({node.package for node in nodes})
    lock_node_names(node.full_name for node in nodes)
    is_external = any(node.name == "external" for node in nodes)
    if warning := get_middleware_warning(has_external_cameras=is_external):
        get_logger("foldbot").warning(warning)
    variables = ros_environment(response["network"], has_external_cameras=is_external)
    free_abandoned_segments()
    _shut_down_on_hangup(context)
    return Graph(context, python, variables).start(nodes)


def _get_configurations(context: LaunchContext) -> dict[str, str]:
    configurations = {}
    for parameter in context.launch_configurations.get("global_params", []):
        if isinstance(parameter, tuple) and parameter[0] == "use_sim_time":  # from SetParameter
            configurations["use_sim_time"] = str(parameter[1])
    items = context.launch_configurations.items()
    return configurations | {name: value for name, value in items if isinstance(value, str)}


def _run_preflight(
    python: str, configurations: dict[str, str], default_robot: str
) -> dict[str, Any]:
    result = subprocess.run(
        [python, "-P", "-m", "fold_bringup.preflight"],
        input=json.dumps({"configurations": configurations, "default_robot": default_robot}),
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise FoldbotError(f"{python} could not check the launch arguments:\n{result.stderr}")
    response: dict[str, Any] = json.loads(result.stdout)
    if "error" in response:
        raise FoldbotError(response["error"])
    return response


def _shut_down_on_hangup(context: LaunchContext) -> None:
    """By default SIGHUP kills launch, which then cannot wait for its nodes or clean up."""

    def on_hangup(*_: object) -> None:
        event = ShutdownEvent(reason="the terminal hung up")
        context.asyncio_loop.call_soon_threadsafe(context.emit_event_sync, event)

    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup ignores it
        signal.signal(signal.SIGHUP, on_hangup)


class Graph:
    def __init__(self, context: LaunchContext, python: str, variables: dict[str, str]) -> None:
        self._python = python
        # Copies, because an including launch file's scope has ended when a deferred node starts.
        self._environment = dict(context.environment) | variables
        self._configurations = dict(context.launch_configurations)
        self._actions: dict[str, Node] = {}
        self._deferred_nodes: list[NodeSpec] = []

    def start(self, nodes: list[NodeSpec]) -> list[Action]:
        self._deferred_nodes = [node for node in nodes if node.required_file]
        actions = [self._make_action(node) for node in nodes if not node.required_file]
        handlers = [OnShutdown(on_shutdown=self._on_shutdown)]
        if self._deferred_nodes:
            emulator = self._actions["emulator"]
            handlers.append(OnProcessIO(target_action=emulator, on_stderr=self._start_deferred))
        return [*map(RegisterEventHandler, handlers), *actions]

    def _start_deferred(self, _: ProcessIO) -> Action | None:
        """The emulator logs a line once it has written its rig file."""
        nodes = self._deferred_nodes
        if not nodes or not all(Path(node.required_file).exists() for node in nodes):
            return None
        self._deferred_nodes = []
        restore_scope = OpaqueFunction(
            function=lambda context: context.launch_configurations.update(self._configurations)
        )
        return GroupAction([restore_scope, *map(self._make_action, nodes)])

    def _make_action(self, node: NodeSpec) -> Node:
        if node.temporary_directory:
            Path(node.temporary_directory).mkdir(mode=0o700)
        parameters = {
            name: ParameterValue(value, value_type=str) if isinstance(value, str) else value
            for name, value in (node.default_parameters | node.parameters).items()
        }
        self._actions[node.name] = Node(
            package=node.package,
            executable=node.name,
            exec_name=node.name,  # labels its output, in place of the interpreter's name
            namespace=node.namespace,
            prefix=self._get_prefix(node),
            parameters=[parameters],
            remappings=[(source, target) for source, target in node.remappings],
            env=self._environment,
            output="screen",
            sigterm_timeout=_PARK_TIMEOUT_S,
            on_exit=lambda event, context: self._on_exit(node, event, context),
        )
        return self._actions[node.name]

    def _get_prefix(self, node: NodeSpec) -> str:
        """Return the interpreter, after any `ros2 launch --launch-prefix` that applies."""
        is_selected = re.match(self._configurations.get("launch-prefix-filter", ""), node.name)
        user_prefix = self._configurations.get("launch-prefix", "") if is_selected else ""
        return f"{user_prefix} {shlex.quote(self._python)}"

    def _on_exit(
        self, node: NodeSpec, event: ProcessExited, context: LaunchContext
    ) -> list[Action]:
        """The graph cannot work without any of its nodes."""
        if node.temporary_directory:
            shutil.rmtree(node.temporary_directory, ignore_errors=True)
        if context.is_shutdown:
            return []
        if node.name in ("attempts", "replay") and not event.returncode:
            return [Shutdown(reason=_COMPLETION_REASON)]
        # An exception is the only way to make launch itself exit with a failure.
        raise RuntimeError(f"the {node.name} node died with exit code {event.returncode}; stopping")

    def _on_shutdown(self, event: ShutdownEvent, _: LaunchContext) -> None:
        """SIGINT parks the arms. Unless the operator asked for that, SIGTERM makes them hold."""
        is_complete = event.reason == _COMPLETION_REASON and "attempts" in self._actions
        driver = self._actions.get("driver")
        if event.due_to_sigint or is_complete or not (driver and driver.process_details):
            return
        if driver.return_code is None and "pid" in driver.process_details:
            with suppress(ProcessLookupError):  # ahead of launch's own SIGINT
                os.kill(driver.process_details["pid"], signal.SIGTERM)
