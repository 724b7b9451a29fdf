"""ROS's own image library reads what we publish."""

import numpy as np
import pytest
from cv_bridge import CvBridge
from rclpy.serialization import deserialize_message, serialize_message

from fold_ros import messages

RED, GREEN, BLUE = 200, 120, 30


def send(message):
    return deserialize_message(serialize_message(message), type(message))


@pytest.mark.parametrize(("encoding", "channel_step"), [("rgb8", 1), ("bgr8", -1)])
def test_cv_bridge_reads_our_raw_images(encoding, channel_step):
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)[::-1]
    message = send(messages.image_message(pixels, messages.header(1)))

    decoded = CvBridge().imgmsg_to_cv2(message, encoding)

    np.testing.assert_array_equal(decoded, pixels[..., ::channel_step])


def test_cv_bridge_reads_our_compressed_images():
    pixels = np.full((8, 16, 3), (RED, GREEN, BLUE), np.uint8)
    message = send(messages.jpeg_message(pixels, messages.header(1)))

    decoded = CvBridge().compressed_imgmsg_to_cv2(message, "rgb8")

    np.testing.assert_allclose(decoded, pixels, atol=2)
