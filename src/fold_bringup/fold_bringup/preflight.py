"""Validates a launch's arguments and lists its nodes, before any of them starts.

`ros2 launch` may run under a Python that lacks our dependencies, so it runs this module in the
nodes' Python. Both the request, on stdin, and the response, on stdout, are JSON.
"""

import json
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fold_bringup.arguments import Arguments, is_near_match
from fold_bringup.isolation import discover_node_names
from fold_bringup.middleware import ros_environment
from fold_bringup.node_spec import NodeSpec
from fold_bringup.params_file import ParamsFile
from fold_bringup.topology import Topology
from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import Knobs


def resolve_nodes(
    configurations: Mapping[str, str], default_robot: str = "mujoco"
) -> tuple[Arguments, list[NodeSpec]]:
    """`configurations` are the launch configurations that were set, without defaults."""
    arguments = Arguments.from_configurations({"robot": default_robot, **configurations})
    base_namespace = configurations.get("ros_namespace", "/")
    params_file = ParamsFile(Path(arguments.params_file)) if arguments.params_file else None
    if params_file:
        # As in Nav2, the file never sets use_sim_time. Nor does it choose the robot.
        fixed_names = {*configurations, "use_sim_time", "robot"}
        arguments = _read_arguments(params_file, arguments, fixed_names, base_namespace)
    arguments.check_machine_roles()
    arguments.check_clock()
    rate_hz = arguments.rate_hz if arguments.nodes == "policy" else arguments.checked_rate_hz()
    nodes = Topology(arguments, rate_hz, base_namespace).list_nodes()
    if params_file:
        for node in nodes:
            _add_parameters(params_file, node)
    return arguments, nodes


def _read_arguments(
    params_file: ParamsFile, arguments: Arguments, fixed_names: set[str], base_namespace: str
) -> Arguments:
    """A parameter that mirrors a launch argument sets that argument, and so is validated."""
    settable_names = Arguments.model_fields.keys() - fixed_names
    values: dict[str, Any] = {}
    while True:  # `record: true` adds the recorder, whose section may then set bag_dir
        value_count = len(values)
        for node in Topology(arguments, arguments.rate_hz, base_namespace).list_nodes():
            for name, value in params_file.get_parameters(node).items():
                is_argument = name in settable_names and name in node.parameters
                if is_argument and values.setdefault(name, value) != value:
                    raise FoldbotError(
                        f"{params_file.source}: {name} is {value!r} for {node.name}, but "
                        f"{values[name]!r} for another node. They must be equal"
                    )
        if len(values) == value_count:
            return arguments
        arguments = arguments.updated(values, params_file.source)


def _add_parameters(params_file: ParamsFile, node: NodeSpec) -> None:
    """Add the file's other parameters to `node`, refusing those that could not take effect."""
    source = f"{params_file.source}: {node.name}"
    launch_parameters = dict(node.parameters)
    for name, value in params_file.get_parameters(node).items():
        prefix, _, knob_name = name.partition(".")
        if name in launch_parameters:
            is_derived = name == "robot" or name not in Arguments.model_fields
            if is_derived and value != launch_parameters[name]:
                raise FoldbotError(
                    f"{source}: {name} is {value!r}, but the launch arguments make it "
                    f"{launch_parameters[name]!r}. Remove it from the file"
                )
            continue
        if prefix in GARMENT_TYPES:
            Knobs().updated({knob_name: value}, f"{source}: {prefix}")
        elif is_near_match(name, launch_parameters) or is_near_match(prefix, GARMENT_TYPES):
            known_names = ", ".join([*launch_parameters, *(f"{t}.*" for t in GARMENT_TYPES)])
            raise FoldbotError(f"{source}: unknown parameter '{name}'. Known: {known_names}")
        node.parameters[name] = value


def check_names_unused(nodes: list[NodeSpec], environment: Mapping[str, str]) -> None:
    """Raise FoldbotError if DDS discovery, under `environment`, finds a node of the same name."""
    if duplicates := discover_node_names(environment) & {node.full_name for node in nodes}:
        raise FoldbotError(
            f"{', '.join(sorted(duplicates))} already run on this network. Stop that launch, or "
            "give this one another namespace:= or ROS_DOMAIN_ID"
        )


def main() -> None:
    request = json.load(sys.stdin)
    response: dict[str, Any]
    try:
        with redirect_stdout(sys.stderr):
            arguments, nodes = resolve_nodes(request["configurations"], request["default_robot"])
            if arguments.network == "subnet":  # on this machine, the launch's own locks suffice
                check_names_unused(nodes, ros_environment("subnet"))
        response = {"nodes": [asdict(node) for node in nodes], "network": arguments.network}
    except (FoldbotError, OSError) as error:
        response = {"error": str(error)}
    json.dump(response, sys.stdout)


if __name__ == "__main__":
    main()
