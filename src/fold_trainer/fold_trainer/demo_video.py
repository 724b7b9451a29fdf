"""The demo's video: an outside view, the policy's three cameras, and what the policy predicts."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fold_core.episode import Episode
from fold_core.files import replacing
from fold_core.robot import CAMERAS
from fold_sim_bridge.embedded.outside_view import render_outside_view
from fold_sim_bridge.trace import Trace
from fold_trainer.video import write_video

_OUTSIDE_SIZE, _CAMERA_SIZE = (640, 432), (192, 144)
_FRAME_SIZE = _OUTSIDE_SIZE[0] + _CAMERA_SIZE[0], _OUTSIDE_SIZE[1] + 128
_LEFT, _TOP, _RIGHT, _BOTTOM = 54, 462, _FRAME_SIZE[0] - 18, 532  # of the plot
_CURVES = {"chance of a fold": (110, 220, 130), "progress": (110, 180, 255)}
_TEXT, _BACKGROUND, _GRID = (235, 235, 235), (28, 30, 34), (70, 74, 82)
_ENCODING = {"crf": "24", "preset": "veryfast"}
_FONT, _TITLE_FONT = ImageFont.load_default(14), ImageFont.load_default(20)


def write_demo_video(episode: Episode, trace: Trace, path: Path) -> None:
    """`trace` is of the same attempt, and ends at the same tick."""
    indices = np.arange(len(trace.physics) - len(episode), len(trace.physics)).clip(0)
    outside_frames = render_outside_view(
        Trace(trace.start, [trace.physics[index] for index in indices]), _OUTSIDE_SIZE
    )
    frames = _compose_frames(episode, outside_frames)
    with replacing(path) as draft, draft.open("wb") as file:
        write_video(file, frames, episode.rate_hz, _ENCODING)


def _compose_frames(episode: Episode, outside_frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    background = _draw_axes(len(episode) / episode.rate_hz)
    for tick, (images, outside) in enumerate(zip(episode.frames, outside_frames, strict=True)):
        frame = background.copy()
        frame.paste(Image.fromarray(outside))
        draw = ImageDraw.Draw(frame)
        _draw_label(draw, (12, 10), _describe_attempt(episode, tick), _TITLE_FONT)
        for row, (camera, pixels) in enumerate(zip(CAMERAS, images, strict=True)):
            x, y = _OUTSIDE_SIZE[0], row * _CAMERA_SIZE[1]
            frame.paste(Image.fromarray(pixels).resize(_CAMERA_SIZE), (x, y))
            draw.rectangle((x, y, x + _CAMERA_SIZE[0], y + _CAMERA_SIZE[1]), None, _BACKGROUND, 2)
            _draw_label(draw, (x + 8, y + 7), f"{camera.replace('_', ' ')} camera", _FONT)
        for values, colour in zip(episode.predictions.T, _CURVES.values(), strict=True):
            known = np.flatnonzero(np.isfinite(values[: tick + 1]))
            xs = _LEFT + (_RIGHT - _LEFT) * known / len(episode)
            ys = _BOTTOM - (_BOTTOM - _TOP) * values[known]
            draw.line(np.c_[xs, ys].ravel().tolist(), colour, 2)
        yield np.asarray(frame)


def _draw_axes(duration_s: float) -> Image.Image:
    image = Image.new("RGB", _FRAME_SIZE, _BACKGROUND)
    draw = ImageDraw.Draw(image)
    for share in (0, 0.5, 1):
        y = _BOTTOM - share * (_BOTTOM - _TOP)
        draw.line((_LEFT, y, _RIGHT, y), _GRID)
        draw.text((_LEFT - 8, y), f"{share:.0%}", _TEXT, _FONT, "rm")
    for second in range(0, int(duration_s) + 1, 1 + int(duration_s // 12)):
        x = _LEFT + (_RIGHT - _LEFT) * second / duration_s
        draw.line((x, _BOTTOM, x, _BOTTOM + 4), _GRID)
        draw.text((x, _BOTTOM + 7), f"{second} s", _TEXT, _FONT, "mt")
    legend_x: float = _LEFT
    for text, colour in {"The policy's own estimates:": _TEXT, **_CURVES}.items():
        draw.text((legend_x, _TOP - 23), text, colour, _FONT)
        legend_x += draw.textlength(text, _FONT) + 20
    return image


def _draw_label(
    draw: ImageDraw.ImageDraw,
    position: tuple[int, int],
    text: str,
    font: ImageFont.ImageFont | ImageFont.FreeTypeFont,
) -> None:
    left, top, right, bottom = draw.textbbox(position, text, font)
    draw.rounded_rectangle((left - 5, top - 4, right + 5, bottom + 4), 4, _BACKGROUND)
    draw.text(position, text, _TEXT, font)


def _describe_attempt(episode: Episode, tick: int) -> str:
    status = f"{tick / episode.rate_hz:.1f} s"
    if tick == len(episode) - 1:
        status = f"{'folded' if episode.outcome.success else 'not folded'} after {status}"
    return f"{episode.garment.replace('_', ' ')}: {status}"
