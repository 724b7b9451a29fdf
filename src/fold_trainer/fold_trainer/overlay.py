"""A video of an attempt: the three cameras, with curves drawn under them as it goes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fold_core.episode import Episode
from fold_core.files import replacing
from fold_core.robot import CAMERAS
from fold_trainer.video import write_video

_VIEW, _STRIP = (384, 288), 96  # the size of one camera, and the height of the strip below
_WIDTH = len(CAMERAS) * _VIEW[0]
_PLOT = (_VIEW[0] + 10, _VIEW[1] + 10, _WIDTH - 10, _VIEW[1] + _STRIP - 10)
_COLOURS = ((110, 220, 130), (110, 180, 255), (255, 190, 90))
_ENCODING = {"crf": "26", "preset": "veryfast"}
_INK, _PAPER, _RULE = (235, 235, 235), (28, 30, 34), (80, 84, 92)
_FONT = ImageFont.load_default(15)


class Curve(NamedTuple):
    values: np.ndarray  # (T,), NaN where there is none
    lowest: float = 0
    highest: float = 1


def predicted(episode: Episode) -> dict[str, Curve]:
    success, completion = episode.predictions.T
    return {"predicted success": Curve(success), "predicted completion": Curve(completion)}


def film(episode: Episode, curves: Mapping[str, Curve], path: Path, every: int = 1) -> None:
    """With `every` above 1 it shows only each n-th tick, at the same speed."""
    with replacing(path) as draft, draft.open("wb") as file:
        write_video(
            file, _frames(episode, curves, every), max(1, episode.rate_hz // every), _ENCODING
        )


def _frames(episode: Episode, curves: Mapping[str, Curve], every: int) -> Iterator[np.ndarray]:
    left, top, right, bottom = _PLOT
    plot = Image.new("RGB", (_WIDTH, _VIEW[1] + _STRIP), _PAPER)
    pen, ends = ImageDraw.Draw(plot), dict[str, tuple[float, float]]()
    pen.rectangle(_PLOT, outline=_RULE)
    for tick, images in enumerate(episode.frames):
        lines = [(_status(episode, tick), _INK)]
        for (name, (values, lowest, highest)), colour in zip(
            curves.items(), _COLOURS, strict=False
        ):
            if np.isfinite(values[tick]):
                height = np.clip((values[tick] - lowest) / (highest - lowest), 0, 1)
                point = (
                    left + (right - left) * tick / len(episode),
                    bottom - height * (bottom - top),
                )
                pen.line([ends.get(name, point), point], colour, 2)
                ends[name] = point
                lines.append((f"{name}: {values[tick]:.2f}", colour))
        if tick % every:
            continue
        frame = plot.copy()
        draw = ImageDraw.Draw(frame)
        for index, (camera, pixels) in enumerate(zip(CAMERAS, images, strict=True)):
            x = index * _VIEW[0]
            frame.paste(Image.fromarray(pixels).resize(_VIEW, Image.Resampling.BICUBIC), (x, 0))
            draw.text(
                (x + 8, _VIEW[1] - 24), camera, _INK, _FONT, stroke_width=2, stroke_fill=_PAPER
            )
        for row, (text, colour) in enumerate(lines):
            draw.text((10, _VIEW[1] + 8 + 20 * row), text, colour, _FONT)
        yield np.asarray(frame)


def _status(episode: Episode, tick: int) -> str:
    outcome = episode.outcome
    status = f"step {tick + 1}, {'operator' if episode.intervention[tick] else 'policy'}"
    if tick == len(episode) - 1 and outcome.success is not None:
        status = "folded" if outcome.success else "not folded"
    return f"{outcome.garment or outcome.garment_type or 'Attempt'}, {status}"
