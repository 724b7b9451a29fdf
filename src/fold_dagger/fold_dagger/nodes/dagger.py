"""The DAgger node: answers each of the executor's proposals with its command or the operator's."""

import functools
import time

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_dagger.handover import Handover
from fold_dagger.nodes.desk import Desk
from fold_msgs.msg import DriverState, Driving, Proposal
from fold_ros import messages, qos
from fold_ros.callbacks import subscribe_to_joints
from fold_ros.running import offer, run, setting


class DaggerNode(Node):
    def __init__(self) -> None:
        super().__init__("dagger")
        self._handover = Handover(
            setting(self, "rate_hz", 20, "The robot's ticks a second"),
            setting(self, "handover_s", 2.0, "How long the arms hold at a change of driver"),
            has_policy=setting(self, "has_policy", True, "Without one, the operator drives"),
        )
        self._recorded = setting(self, "record", True, "Wait for the recorder")
        self._commands = self.create_publisher(JointState, topics.JOINT_COMMANDS, qos.EVERY_MESSAGE)
        self._driving = self.create_publisher(Driving, topics.DRIVING, qos.EVERY_MESSAGE)
        self._refusal, self._has_operator, self._is_ready = "", False, False
        self._driver_mode = ""
        self._arm = self.create_client(Trigger, topics.ARM)
        self.create_subscription(Proposal, topics.PROPOSAL, self._on_proposal, qos.EVERY_MESSAGE)
        subscribe_to_joints(self, topics.JOINT_STATES, self._on_joints)
        subscribe_to_joints(self, topics.LEADER_STATES, self._on_leaders)
        self.create_subscription(DriverState, topics.DRIVER_STATE, self._on_driver, qos.LATCHED)
        offer(self, topics.TAKE_OVER, functools.partial(self._give, True))
        offer(self, topics.HAND_BACK, functools.partial(self._give, False))
        self._desk = Desk(self, self._handover, self._give)

    def destroy_node(self) -> None:
        self._desk.close()
        super().destroy_node()

    def _give(self, human: bool) -> str:
        if self._refusal:
            raise FoldbotError(self._refusal)
        self._handover.give_to(human=human)
        if human and self._driver_mode == "paused":  # as it is between attempts
            self._arm.call_async(Trigger.Request())
        return "handing over"

    def _on_driver(self, state: DriverState) -> None:
        self._driver_mode = state.mode
        self._refusal = ""
        if state.mode not in ("armed", "paused"):
            self._refusal = f"the arms are not armed ({state.reason}): start, or call /fold/arm"
        if state.mode != "armed":
            self._handover.hold(resting=state.mode == "waiting")

    def _on_leaders(self, joints_rad: np.ndarray, _: Header) -> None:
        self._handover.sense_leaders(joints_rad)
        self._has_operator = True

    def _on_proposal(self, proposal: Proposal) -> None:
        handover = self._handover
        if proposal.phase == Proposal.PREPARING:
            handover.prepare()
            self._desk.status.begin_attempt()
        elif proposal.phase == Proposal.ENDED:
            handover.end_attempt()
        else:
            targets_rad = np.array(proposal.targets_rad) if proposal.targets_rad else None
            command_rad = handover.tick(np.array(proposal.joints_rad), targets_rad, proposal.turn)
            self._announce(proposal.header)  # first, so that no bag ends on a command without it
            self._publish_command(command_rad, proposal.header)

    def _on_joints(self, joints_rad: np.ndarray, header: Header) -> None:
        self._desk.status.ticks_s.append(time.monotonic())
        heard = min(self._commands.get_subscription_count(), self._driving.get_subscription_count())
        self._is_ready |= self._has_operator and heard > self._recorded
        if self._handover.in_attempt or not self._is_ready:
            return
        if (command_rad := self._handover.idle(joints_rad)) is not None:
            self._publish_command(command_rad, header)
        self._announce(Header())

    def _publish_command(self, command_rad: np.ndarray, observed: Header) -> None:
        # The driver tells senders apart by frame_id.
        header = Header(stamp=observed.stamp, frame_id=self.get_fully_qualified_name())
        self._commands.publish(messages.joints_message(command_rad, header))

    def _announce(self, head: Header) -> None:
        handover = self._handover
        self._driving.publish(
            Driving(
                header=head,
                mode=handover.mode.value,
                turn=handover.turn,
                leaders_track=handover.leaders_track,
            )
        )


def main() -> None:
    run(DaggerNode)
