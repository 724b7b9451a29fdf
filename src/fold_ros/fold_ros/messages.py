"""Between ROS messages and foldbot's own types."""

import array
from collections.abc import Sequence

import cv2
import numpy as np
from builtin_interfaces.msg import Time
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import Header

from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType
from fold_core.knobs import HORIZON, Knobs
from fold_core.pixels import rgb_pixels
from fold_core.planning import Plan, Prediction, Request
from fold_core.robot import CAMERAS, JOINTS, Observation, in_joint_order
from fold_msgs import msg
from fold_msgs.action import PlanChunk

_NS_PER_S = 10**9
# Colour keeps its resolution: these frames are already at the network's size.
_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


def header(stamp_ns: int, frame_id: str = "") -> Header:
    seconds, nanoseconds = divmod(stamp_ns, _NS_PER_S)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)


def nanoseconds(stamp: Time) -> int:
    return int(stamp.sec * _NS_PER_S + stamp.nanosec)


def floats(values: np.ndarray) -> "array.array[float]":
    return array.array("d", values.astype(np.float64).tobytes())


def image_message(pixels: np.ndarray, head: Header) -> Image:
    height, width, _ = pixels.shape
    # rclpy copies an array.array at once, but an ndarray one byte at a time.
    data = array.array("B", pixels.tobytes())
    return Image(
        header=head, height=height, width=width, encoding="rgb8", step=3 * width, data=data
    )


def jpeg_message(pixels: np.ndarray, head: Header) -> CompressedImage:
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), _JPEG_OPTIONS)
    return CompressedImage(header=head, format="jpeg", data=array.array("B", jpeg.tobytes()))


def joints_message(joints_rad: np.ndarray, head: Header) -> JointState:
    return JointState(header=head, name=JOINTS, position=floats(joints_rad))


def joints_of(message: JointState) -> np.ndarray:
    return in_joint_order(message.name, message.position)


def observation_of(images: Sequence[Image], joints: JointState) -> Observation:
    return Observation([rgb_pixels(image) for image in images], joints_of(joints))


def knobs_message(knobs: Knobs) -> msg.Knobs:
    return msg.Knobs(**knobs.model_dump())


def knobs_of(message: msg.Knobs) -> Knobs:
    return Knobs.parse({name: getattr(message, name) for name in Knobs.model_fields}, "knobs")


def goal_message(request: Request, head: Header, *, compressed: bool = False) -> PlanChunk.Goal:
    field, pack = ("compressed_images", jpeg_message) if compressed else ("images", image_message)
    return PlanChunk.Goal(
        **{field: [pack(pixels, head) for pixels in request.observation.images]},
        joints=joints_message(request.observation.joints_rad, head),
        garment_type=request.garment_type.value,
        anchors_rad=floats(request.anchors_rad),
        committed_steps=request.committed_steps,
        knobs=knobs_message(request.knobs),
        seed=request.seed,
    )


def request_of(goal: PlanChunk.Goal) -> Request:
    anchors_rad = _rows(goal.anchors_rad, "anchors_rad")
    if len(anchors_rad) >= HORIZON or not np.isfinite(anchors_rad).all():
        raise FoldbotError(f"anchors_rad must be finite, and fewer than {HORIZON} rows")
    if goal.committed_steps > len(anchors_rad):
        raise FoldbotError(
            f"committed_steps is {goal.committed_steps}, but anchors_rad has only "
            f"{len(anchors_rad)} rows"
        )
    images = goal.compressed_images if len(goal.compressed_images) == len(CAMERAS) else goal.images
    observation = observation_of(images, goal.joints)
    garment_type = GarmentType.named(goal.garment_type)
    knobs = knobs_of(goal.knobs)
    return Request(observation, garment_type, anchors_rad, knobs, goal.seed, goal.committed_steps)


def result_message(plan: Plan, head: Header) -> PlanChunk.Result:
    prediction = plan.prediction
    return PlanChunk.Result(
        chunk=msg.Chunk(header=head, targets_rad=floats(plan.chunk_rad)),
        prediction=msg.Prediction(
            header=head,
            garment_type=prediction.garment_type.value,
            success=prediction.success,
            completion=prediction.completion,
        ),
    )


def prediction_of(said: msg.Prediction) -> Prediction:
    return Prediction(GarmentType.named(said.garment_type), said.success, said.completion)


def plan_of(result: PlanChunk.Result) -> Plan:
    return Plan(_rows(result.chunk.targets_rad, "targets_rad"), prediction_of(result.prediction))


def _rows(values: Sequence[float], name: str) -> np.ndarray:
    if len(values) % len(JOINTS):
        raise FoldbotError(f"{name} has {len(values)} values, not rows of {len(JOINTS)}")
    return np.array(values, dtype=np.float64).reshape(-1, len(JOINTS))
