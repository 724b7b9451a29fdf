"""Reads the pixels of a ROS image, raw or compressed, whether rclpy or a bag reader decoded it."""

import io
from typing import Any

import cv2
import numpy as np
from PIL import Image
from rosbags.image.image import ENCODINGMAP, convert_color

from fold_core.errors import FoldbotError

MOST_SIDE_PX = 4096
_PLANAR_ENCODINGS = ("nv12", "nv21")  # a chroma plane of height / 2 rows follows the luma plane
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"


def rgb_pixels(image: Any) -> np.ndarray:
    """Return (height, width, 3) uint8 from an Image or a CompressedImage. `rgb8` is not copied."""
    if hasattr(image, "format"):
        pixels = decode_image(image.data, image.format, cv2.IMREAD_ANYCOLOR)
        encoding = _get_decoded_encoding(image.format, pixels)
    else:
        pixels = _view_raw_pixels(image)
        encoding = image.encoding
    try:
        return np.asarray(convert_color(pixels, encoding, "rgb8"))
    except cv2.error as error:
        raise FoldbotError(f"cannot convert a '{encoding}' image to RGB: {error.err}") from None


def check_image(image: Any) -> None:
    """Raise FoldbotError if the message holds no complete image. Faster than `rgb_pixels`."""
    if hasattr(image, "format"):
        decode_image(image.data, image.format, cv2.IMREAD_REDUCED_GRAYSCALE_8)
    else:
        _view_raw_pixels(image)


def decode_image(data: Any, image_format: str, imread_flags: int) -> np.ndarray:
    """Decode the JPEG or PNG in the buffer `data`. `image_format` names it in the error."""
    encoded = bytes(data)
    pixels = None
    if _is_complete_and_within_limit(encoded):
        pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), imread_flags)
    if pixels is None:
        raise FoldbotError(
            f"an image is '{image_format}', but is not a whole JPEG or PNG "
            f"of at most {MOST_SIDE_PX} pixels a side"
        )
    return pixels


def _is_complete_and_within_limit(encoded: bytes) -> bool:
    """Check before decoding: a few kilobytes can expand to gigabytes of pixels."""
    try:
        header = Image.open(io.BytesIO(encoded), formats=["JPEG", "PNG"])
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    # libjpeg fills the missing rows of a truncated file and reports success.
    is_truncated = header.format == "JPEG" and (
        encoded.rfind(_JPEG_END_OF_IMAGE) < encoded.rfind(_JPEG_START_OF_SCAN)
    )
    return max(header.size) <= MOST_SIDE_PX and not is_truncated


def _get_decoded_encoding(image_format: str, pixels: np.ndarray) -> str:
    """Return the ROS encoding of the `pixels` that OpenCV decoded.

    compressed_image_transport writes `format` as "SOURCE; CODEC compressed TARGET". TARGET is the
    encoding that it gave the codec, and is empty if it left SOURCE unconverted.
    """
    source, _, description = image_format.lower().partition(";")
    encoding = description.partition("compressed")[2].strip() or source.strip()
    if pixels.ndim == 3:
        return "rgb8" if description and encoding.startswith("rgb") else "bgr8"
    bayer_encoding = source.strip().replace("16", "8")  # OpenCV has scaled it to 8 bits
    if bayer_encoding.startswith("bayer_") and bayer_encoding in ENCODINGMAP:
        return bayer_encoding
    return "mono8"


def _view_raw_pixels(image: Any) -> np.ndarray:
    """Return (rows, width, channels) without row padding, which rosbags-image does not skip."""
    if image.encoding not in ENCODINGMAP:
        raise FoldbotError(
            f"an image is '{image.encoding}': publish one of {', '.join(ENCODINGMAP)}"
        )
    _, _, type_name, channel_count = ENCODINGMAP[image.encoding]
    dtype = np.dtype(type_name)
    data = np.frombuffer(image.data, np.uint8)
    row_count = image.height * 3 // 2 if image.encoding in _PLANAR_ENCODINGS else image.height
    row_bytes = image.width * channel_count * dtype.itemsize
    if not 0 < row_bytes <= image.step or not 0 < len(data) == row_count * image.step:
        raise FoldbotError(
            f"an image of {image.width}x{image.height} with step {image.step} has {len(data)} bytes"
        )
    rows = data.reshape(row_count, image.step)[:, :row_bytes]
    if dtype.itemsize > 1:
        rows = rows.view(dtype.newbyteorder(">" if image.is_bigendian else "<")).astype(dtype)
    return rows.reshape(row_count, image.width, channel_count)
