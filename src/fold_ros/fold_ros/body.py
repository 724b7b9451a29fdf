"""`/robot_description` and `/tf`, with which RViz and Foxglove draw the arms and cameras."""

from collections.abc import Iterable

import numpy as np
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header, String
from tf2_msgs.msg import TFMessage

from fold_core import topics
from fold_core.description import (
    JOINT_MOUNTS,
    SIMULATED_TOP_CAMERA_POSE,
    Mount,
    list_fixed_mounts,
    urdf,
)
from fold_core.errors import FoldbotError
from fold_ros import qos
from fold_ros.running import setting

_AT_ZERO = Rotation.concatenate([mount.rotation for mount in JOINT_MOUNTS])


def _message(mounts: Iterable[Mount], quats_xyzw: Iterable[np.ndarray], head: Header) -> TFMessage:
    transforms = []
    for mount, quat in zip(mounts, quats_xyzw, strict=True):
        frame = Header(stamp=head.stamp, frame_id=mount.parent)
        stamped = TransformStamped(header=frame, child_frame_id=mount.child)
        move, turn = stamped.transform.translation, stamped.transform.rotation
        move.x, move.y, move.z = mount.offset_m.tolist()
        turn.x, turn.y, turn.z, turn.w = quat.tolist()
        transforms.append(stamped)
    return TFMessage(transforms=transforms)


class Body:
    def __init__(self, node: Node) -> None:
        description = "Of its optical frame in world: x, y, z in m; roll, pitch, yaw in rad"
        pose = setting(node, "top_camera_pose", list(SIMULATED_TOP_CAMERA_POSE), description)
        if len(pose) != len(SIMULATED_TOP_CAMERA_POSE) or not np.isfinite(pose).all():
            raise FoldbotError(f"top_camera_pose is {list(pose)}, not [x, y, z, roll, pitch, yaw]")
        mounts = list_fixed_mounts(pose)
        fixed = _message(mounts, [mount.rotation.as_quat() for mount in mounts], Header())
        node.create_publisher(String, topics.ROBOT_DESCRIPTION, qos.LATCHED).publish(
            String(data=urdf(pose))
        )
        node.create_publisher(TFMessage, topics.TF_STATIC, qos.LATCHED).publish(fixed)
        self._tf = node.create_publisher(TFMessage, topics.TF, qos.EVERY_MESSAGE)

    def publish(self, joints_rad: np.ndarray, head: Header) -> None:
        if self._tf.get_subscription_count():  # building it takes a millisecond of every tick
            rotations = _AT_ZERO * Rotation.from_rotvec(np.outer(joints_rad, (0, 0, 1)))
            self._tf.publish(_message(JOINT_MOUNTS, rotations.as_quat(), head))
