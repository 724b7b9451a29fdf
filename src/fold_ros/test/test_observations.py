"""Synchronising cameras and joints, over real topics."""

import numpy as np
import pytest
import rclpy
from sensor_msgs.msg import Image, JointState

from fold_core import topics
from fold_core.arm import HOME_RAD
from fold_core.knobs import Knobs
from fold_core.robot import Robot
from fold_msgs import msg
from fold_ros import messages, qos
from fold_ros.observations import ObservationFeed

MS = 10**6


class Rig:
    def __init__(self, node, robot):
        self.node, self.ticks = node, []
        self.feed = ObservationFeed(node, self.ticks.append, qos.EVERY_MESSAGE, 20, robot)
        self.cameras = [
            node.create_publisher(Image, name, qos.EVERY_MESSAGE) for name in topics.IMAGES
        ]
        self.joints = node.create_publisher(JointState, topics.JOINT_STATES, qos.EVERY_MESSAGE)

    def send(self, joints_ms, cameras_ms, joints_rad=HOME_RAD):
        for index, (camera, stamp_ms) in enumerate(zip(self.cameras, cameras_ms, strict=False)):
            pixels = np.full((4, 6, 3), index, np.uint8)
            camera.publish(messages.image_message(pixels, messages.header(stamp_ms * MS)))
        self.joints.publish(messages.joints_message(joints_rad, messages.header(joints_ms * MS)))
        for _ in range(6):
            rclpy.spin_once(self.node, timeout_sec=0.005)


@pytest.fixture
def rig(request):
    rclpy.init()
    node = rclpy.create_node("rig")
    yield Rig(node, getattr(request, "param", Robot.SO101))
    node.destroy_node()
    rclpy.shutdown()


def test_cameras_a_little_apart_make_one_tick(rig):
    rig.send(1000, [990, 975, 985])
    [tick] = rig.ticks
    assert (tick.first_ns, tick.last_ns) == (975 * MS, 1000 * MS)
    assert [image[0, 0, 0] for image in tick.observation.images] == [0, 1, 2]


def test_after_a_dropped_frame_a_tick_has_the_newest_frames_up_to_its_stamp(rig):
    """A bag pairs a command with those frames, so the policy must have had no older one."""
    rig.send(950, [945, 945, 945])
    rig.send(1000, [999, 999])
    rig.send(1050, [])  # the driver publishes joints first

    for index, stamp_ms in (2, 1040), (0, 1030), (1, 1035):
        pixels = np.zeros((4, 6, 3), np.uint8)
        rig.cameras[index].publish(messages.image_message(pixels, messages.header(stamp_ms * MS)))
        for _ in range(3):
            rclpy.spin_once(rig.node, timeout_sec=0.005)

    stamps_ms = [(tick.first_ns // MS, tick.last_ns // MS) for tick in rig.ticks]
    assert stamps_ms == [(945, 950), (1030, 1050)]


def test_a_late_tick_of_the_driver_is_not_lost(rig):
    rig.send(1000, [990] * 3)
    rig.send(1100, [1001, 1020, 1090])

    assert [tick.last_ns // MS for tick in rig.ticks] == [1000, 1100]


def test_a_silent_camera_is_named(rig):
    rig.send(1000, [1000, 1000])
    assert not rig.ticks
    assert rig.feed.waiting_for() == "messages on camera/right_wrist/image_raw"


def test_a_topic_on_another_clock_is_named_with_its_skew(rig):
    rig.send(5000, [5000, 0, 5001])
    assert "camera/left_wrist/image_raw is 5.001 s behind" in rig.feed.waiting_for()


@pytest.mark.parametrize("rig", [Robot.SO101, Robot.EXTERNAL], indirect=True)
def test_ticks_go_on_after_the_clock_jumps_back(rig):
    for stamp_ms in range(9000, 9500, 50):  # fill the queues with messages that match nothing
        rig.send(stamp_ms, [stamp_ms] * 2)
    rig.send(100, [100] * 3)
    assert [tick.last_ns for tick in rig.ticks] == [100 * MS]


def test_a_nan_joint_makes_no_tick(rig):
    rig.send(1000, [1000] * 3, HOME_RAD * np.nan)
    assert not rig.ticks


def test_the_message_has_every_knob_with_its_default():
    assert msg.Knobs.get_fields_and_field_types().keys() == Knobs.model_fields.keys()
    assert messages.knobs_of(msg.Knobs()) == Knobs()
