"""Compresses an episode's frames to one MP4 for each camera."""

import io
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from fold_core.episode import Episode
from fold_core.errors import FoldbotError
from fold_core.robot import CAMERAS
from fold_trainer.video import VideoWriter

QUANTILES = {"min": 0, "q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99, "max": 1}
_MAX_SAMPLE_COUNT = 100  # of an episode's frames, for their statistics
_SAMPLE_STRIDE_PX = 8

type Stats = dict[str, list[Any]]  # by name: min, mean and so on


@dataclass(frozen=True)
class EncodedEpisode:
    """An episode with its videos compressed: the slow part of writing, and small enough to send."""

    episode: Episode
    mp4s: Sequence[bytes | Path]
    image_shapes: list[tuple[int, ...]]
    image_stats: list[Stats]
    ticks_per_frame: int = 1

    @classmethod
    def encode(cls, episode: Episode) -> "EncodedEpisode":
        with closing(Encoder(episode.notes.film_every)) as encoder:
            for images in episode.frames:
                encoder.add(images, episode.rate_hz)
        return encoder.get_result(episode)

    def repeat_frames(self) -> "EncodedEpisode":
        """Return it encoded again with a frame at every tick."""
        mp4s = []
        for mp4 in self.mp4s:
            target = io.BytesIO()
            source = mp4 if isinstance(mp4, Path) else io.BytesIO(mp4)
            with (
                av.open(source, "r") as container,
                closing(VideoWriter(target, self.episode.rate_hz)) as writer,
            ):
                frames = container.decode(video=0)
                for tick in range(len(self.episode)):
                    if tick % self.ticks_per_frame == 0:
                        decoded = next(frames)
                    # A copy, without the decoded frame's time base and picture type.
                    frame = av.VideoFrame.from_ndarray(decoded.to_ndarray(), decoded.format.name)
                    writer.write_frame(frame)
            mp4s.append(target.getvalue())
        return replace(self, mp4s=mp4s, ticks_per_frame=1)


class Encoder:
    """Compresses every `film_every`-th tick's frames, into `directory` or else into memory."""

    def __init__(self, film_every: int = 1, directory: Path | None = None) -> None:
        self._film_every = film_every
        self._targets: list[io.BytesIO | Path] = [
            directory / f"{camera}.mp4" if directory else io.BytesIO() for camera in CAMERAS
        ]
        self._writers: list[VideoWriter] = []
        self._samples: list[np.ndarray] = []  # for each camera, (samples, height, width, 3)
        self._sample_count = 0
        self._sample_interval = 10  # ticks
        self._tick_count = 0

    def add(self, images: Sequence[np.ndarray], rate_hz: int) -> None:
        if not self._writers:
            frame_rate_hz = Fraction(rate_hz, self._film_every)
            self._writers = [VideoWriter(target, frame_rate_hz) for target in self._targets]
        if self._tick_count % self._film_every == 0:
            for writer, pixels in zip(self._writers, images, strict=True):
                writer.write(pixels)
        if self._tick_count % self._sample_interval == 0:
            self._add_sample(images)
        self._tick_count += 1

    def _add_sample(self, images: Sequence[np.ndarray]) -> None:
        """The buffers are allocated once: arrays kept between frames would fragment the heap."""
        thumbnails = [pixels[::_SAMPLE_STRIDE_PX, ::_SAMPLE_STRIDE_PX] for pixels in images]
        if not self._samples:
            self._samples = [
                np.empty((_MAX_SAMPLE_COUNT, *thumbnail.shape), np.uint8)
                for thumbnail in thumbnails
            ]
        if self._sample_count == _MAX_SAMPLE_COUNT:
            self._sample_count //= 2
            self._sample_interval *= 2
            for samples in self._samples:
                samples[: self._sample_count] = samples[::2]
        for samples, thumbnail in zip(self._samples, thumbnails, strict=True):
            samples[self._sample_count] = thumbnail
        self._sample_count += 1

    def close(self) -> None:
        for writer in self._writers:
            writer.close()

    def get_result(self, episode: Episode) -> EncodedEpisode:
        """Call it after `close`."""
        if self._tick_count != len(episode):
            raise FoldbotError(f"an episode has {len(episode)} rows but {self._tick_count} frames")
        count = self._sample_count
        return EncodedEpisode(
            episode=replace(episode, frames=()),
            mp4s=[file if isinstance(file, Path) else file.getvalue() for file in self._targets],
            image_shapes=[writer.shape for writer in self._writers],
            image_stats=[
                compute_stats(samples[:count].reshape(-1, 3, 1, 1) / 255, count)
                for samples in self._samples
            ],
            ticks_per_frame=self._film_every,
        )


def compute_stats(values: np.ndarray, count: int) -> Stats:
    """Return LeRobot's statistics over the first axis of `values`."""
    values = np.nan_to_num(values.astype(np.float64), copy=False)  # LeRobot cannot merge a NaN
    quantiles = np.quantile(values, list(QUANTILES.values()), axis=0).tolist()
    moments = {"mean": values.mean(axis=0).tolist(), "std": values.std(axis=0).tolist()}
    return dict(zip(QUANTILES, quantiles, strict=True)) | moments | {"count": [count]}
