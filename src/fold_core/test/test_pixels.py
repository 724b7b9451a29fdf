"""Every image encoding and compressed `format` gives the colour that the camera saw."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from fold_core.pixels import rgb_pixels

COLOUR = (200, 60, 20)
RGB = np.full((16, 16, 3), COLOUR, np.uint8)
BGR = np.ascontiguousarray(RGB[..., ::-1])


def make_mosaic(pattern):
    tile = np.array([COLOUR["rgb".index(letter)] for letter in pattern], np.uint8)
    return np.tile(tile.reshape(2, 2), (8, 8))


@pytest.mark.parametrize(
    ("image_format", "codec_input"),
    [
        ("jpeg", BGR),
        ("png", BGR),
        ("rgb8; png compressed bgr8", BGR),
        ("bgr8; png compressed bgr8", BGR),
        ("bgr8; png compressed rgb8", RGB),
        ("rgb8; png compressed ", RGB),
        ("bgra8; png compressed bgra8", cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA)),
        ("bayer_rggb8; png compressed bgr8", BGR),
        ("bayer_rggb16; png compressed ", make_mosaic("rggb").astype(np.uint16) * 257),
        *[
            (f"bayer_{pattern}8; png compressed ", make_mosaic(pattern))
            for pattern in ("rggb", "bggr", "gbrg", "grbg")
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_compressed_image_follows_its_format(image_format, codec_input):
    _, data = cv2.imencode(".jpg" if image_format == "jpeg" else ".png", codec_input)

    pixels = rgb_pixels(SimpleNamespace(format=image_format, data=data))

    np.testing.assert_allclose(pixels, RGB, atol=2)


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("rgba8", cv2.cvtColor(RGB, cv2.COLOR_RGB2RGBA)),
        ("uyvy", cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_UYVY)),
        ("bayer_grbg8", make_mosaic("grbg")),
        ("bgr16", (BGR.astype(np.uint16) * 256).astype(">u2")),
        ("nv12", np.vstack([np.full((16, 16), 99), np.tile([90, 192], (8, 8))]).astype(np.uint8)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_raw_image_with_padded_rows_follows_its_encoding(encoding, rows):
    data = b"".join(row.tobytes() + bytes(4) for row in rows)
    layout = {"width": 16, "height": 16, "step": len(data) // len(rows), "is_bigendian": True}

    pixels = rgb_pixels(SimpleNamespace(encoding=encoding, data=data, **layout))

    np.testing.assert_allclose(pixels, RGB, atol=2)
