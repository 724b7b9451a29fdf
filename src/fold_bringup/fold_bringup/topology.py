"""The nodes that the launch arguments call for, with their parameters and remappings."""

import tempfile
import uuid
from pathlib import Path, PurePosixPath
from typing import Any

from fold_bringup.arguments import Arguments
from fold_bringup.node_spec import NodeSpec
from fold_core import topics
from fold_core.description import REAL_TOP_CAMERA_POSE
from fold_core.robot import Robot
from fold_hw_so101.rig import RIG_FILE

_TEACHER_HANDOVER_S = 0.1  # it has no leaders to get hold of
_SCENE_ARGUMENTS = ("garment", "split", "level", "camera_knock", "seed", "image_size")


class Topology:
    def __init__(self, arguments: Arguments, rate_hz: int, base_namespace: str = "/") -> None:
        """`base_namespace` is the one that an including launch file has pushed."""
        self._arguments = arguments
        self._rate_hz = rate_hz
        self._namespace = PurePosixPath("/", base_namespace, arguments.namespace)
        if arguments.robot is Robot.REPLAY:
            # A rig that is running beside it must receive neither its frames nor its commands.
            self._namespace /= "replay"

    def list_nodes(self) -> list[NodeSpec]:
        arguments = self._arguments
        policy = self._make_node(
            "fold_policy", "policy", "checkpoint", "set", "device", "policy_delay_s"
        )
        if arguments.nodes == "policy":
            return [policy]
        shared = {
            "rate_hz": self._rate_hz,
            "record": arguments.records,
            "has_policy": arguments.has_policy,
        }
        executor = self._make_node(
            "fold_policy",
            "executor",
            "robot",
            "garment",
            dagger=arguments.has_dagger,
            lockstep=arguments.waits_for_plans,
            remote_policy=arguments.nodes == "robot",
            **shared,
        )
        if arguments.robot is Robot.EXTERNAL and arguments.load_external_robot().is_simulator:
            executor.default_parameters["hold_timeout"] = False  # it may be slow or paused
        nodes = [executor, *self._list_robot_nodes()]
        if arguments.has_policy and arguments.nodes == "all":
            nodes.insert(0, policy)
        if arguments.has_dagger:
            nodes += self._list_dagger_nodes(shared)
        if arguments.records:
            nodes.append(self._make_node("fold_dagger", "recorder", "bag_dir"))
        if arguments.episodes:
            nodes.append(
                self._make_node("fold_bringup", "attempts", "robot", "episodes", "result_dir")
            )
        return nodes

    def _list_dagger_nodes(self, shared: dict[str, Any]) -> list[NodeSpec]:
        arguments = self._arguments
        has_teacher = arguments.operator == "teacher"
        dagger = self._make_node(
            "fold_dagger",
            "dagger",
            "pedals",
            handover_s=_TEACHER_HANDOVER_S if has_teacher else arguments.handover_s,
            reads_keys=not arguments.robot.has_driver,
            **shared,
        )
        if has_teacher:
            return [dagger, self._make_node("fold_sim_bridge", "teacher", rate_hz=self._rate_hz)]
        return [dagger]

    def _list_robot_nodes(self) -> list[NodeSpec]:
        robot = self._arguments.robot
        if robot is Robot.REPLAY:
            names = ("bag", "mapping", "lockstep", "result_dir")
            return [self._make_node("fold_dagger", "replay", *names)]
        if robot is Robot.EMULATED:
            return self._list_emulated_nodes()
        nodes = self._list_hardware_nodes(self._arguments.rig)
        if robot is Robot.EXTERNAL:
            nodes.append(self._make_node("fold_sim_bridge", "external", "mapping"))
        if robot.is_simulator:
            simulator = self._make_node(
                "fold_sim_bridge",
                "simulator",
                *_SCENE_ARGUMENTS,
                "robot",
                "home",
                "self_check",
                rate_hz=self._rate_hz,
                lockstep=self._arguments.waits_for_plans,
            )
            nodes.append(simulator)
        return nodes

    def _list_emulated_nodes(self) -> list[NodeSpec]:
        directory = Path(tempfile.gettempdir(), f"foldbot-{uuid.uuid4().hex[:12]}")
        emulator = self._make_node(
            "fold_bringup", "emulator", *_SCENE_ARGUMENTS, folder=str(directory), temporary=True
        )
        emulator.temporary_directory = str(directory)
        rig_path = str(directory / RIG_FILE)
        hardware_nodes = self._list_hardware_nodes(rig_path)
        for node in hardware_nodes:
            node.required_file = rig_path
        return [emulator, *hardware_nodes]

    def _list_hardware_nodes(self, rig_path: str) -> list[NodeSpec]:
        arguments = self._arguments
        nodes = []
        if arguments.robot.has_driver:
            driver = self._make_node(
                "fold_hw_so101", "driver", rig=rig_path, dagger=arguments.has_dagger
            )
            if arguments.robot is Robot.SO101:
                driver.default_parameters["top_camera_pose"] = list(REAL_TOP_CAMERA_POSE)
            nodes.append(driver)
        if arguments.has_dagger and arguments.operator == "leaders":
            nodes.append(self._make_node("fold_hw_so101", "leaders", rig=rig_path))
        return nodes

    def _make_node(
        self, package: str, name: str, *argument_names: str, **parameters: Any
    ) -> NodeSpec:
        """The launch arguments `argument_names` become parameters of the same names."""
        robot = self._arguments.robot
        included = {*argument_names, "use_sim_time"}
        parameters |= self._arguments.model_dump(mode="json", include=included)
        remappings = [("/diagnostics", "diagnostics")]
        if robot is not Robot.EXTERNAL:  # the clock is this graph's own, in its namespace
            remappings.append(("/clock", topics.CLOCK))
        if robot is Robot.REPLAY:
            remappings.append((topics.JOINT_COMMANDS, topics.REPLAY_COMMANDS))
        if robot is Robot.EXTERNAL and name != "external":
            remappings += [(topic, f"{topics.BRIDGED}/{topic}") for topic in topics.ROBOT]
        return NodeSpec(package, name, str(self._namespace), parameters, remappings=remappings)
