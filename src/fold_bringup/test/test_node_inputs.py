"""Nodes in the test's own process, given partial joint states and a replaced policy."""

from contextlib import closing, contextmanager

import pytest
import rclpy
from graph_tools import listen, spin_until
from sensor_msgs.msg import JointState

from fold_core import topics
from fold_core.arm import HOME_RAD
from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import Knobs
from fold_dagger.nodes.dagger import DaggerNode
from fold_hw_so101.emulator.rig import EmulatedRig
from fold_hw_so101.nodes.leaders import LeadersNode
from fold_msgs.msg import Driving, PolicyInfo
from fold_policy.nodes.executor import ExecutorNode
from fold_ros import messages, qos
from fold_sim_bridge.nodes.teacher import TeacherNode


@contextmanager
def create_node(node_class, *parameters):
    rclpy.init(args=["--ros-args", *(word for value in parameters for word in ("-p", value))])
    node = node_class()
    try:
        yield node
    finally:
        node.destroy_node()
        rclpy.shutdown()


@pytest.mark.parametrize("node_class", [DaggerNode, LeadersNode, TeacherNode])
def test_a_partial_joint_state_is_ignored(node_class, tmp_path, capfd):
    with (
        closing(EmulatedRig(tmp_path, (64, 48))) as rig,
        create_node(node_class, f"rig:={rig.path}", "record:=false") as node,
    ):
        # With these, the DAgger node is ready and acts on joint states.
        listen(node, topics.JOINT_COMMANDS)
        listen(node, topics.DRIVING, Driving)
        leaders = node.create_publisher(JointState, topics.LEADER_STATES, qos.LATEST)
        followers = node.create_publisher(JointState, topics.JOINT_STATES, qos.LATEST)
        received = listen(node, topics.JOINT_STATES)

        for count in range(1, 6):
            leaders.publish(messages.joints_message(HOME_RAD, messages.header(0)))
            followers.publish(JointState(name=["left_gripper"], position=[0.0]))
            spin_until(node, lambda count=count: len(received) >= count)

    assert "no position for left_shoulder_pan" in capfd.readouterr().err


def test_a_replaced_policy_brings_its_own_knobs_and_launch_overrides_still_win():
    with create_node(ExecutorNode, "top_long.candidates:=7") as node:
        publisher = node.create_publisher(PolicyInfo, topics.POLICY_INFO, qos.LATCHED)

        for knobs in Knobs(execute_steps=25), Knobs(anchor_steps=12, candidates=2):
            info = PolicyInfo(knobs=[messages.knobs_message(knobs)] * len(GARMENT_TYPES))
            publisher.publish(info)
            spin_until(node, lambda info=info: node._policy == info)

        assert node.get_parameter("top_long.anchor_steps").value == 12
        assert node._knobs.by_type["top_long"] == Knobs(anchor_steps=12, candidates=7)
        assert node._knobs.by_type["pant_long"] == Knobs(anchor_steps=12, candidates=2)
