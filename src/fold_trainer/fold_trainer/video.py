"""H.264 video files, in and out."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from fold_core.errors import FoldbotError
from fold_core.fingerprint import fingerprint_file, fingerprint_values
from fold_trainer.image_columns import ImageColumn

# Near-lossless, or a value head learns to read the compression instead of the scene. A keyframe
# in every two takes half as much disk again as one in fifteen, and more than halves a seek.
ENCODING = {"crf": "17", "g": "2", "preset": "ultrafast"}


def pixel_format(height: int, width: int) -> str:
    """Colour at half the resolution needs even sides."""
    return "yuv444p" if height % 2 or width % 2 else "yuv420p"


class VideoWriter:
    """Encodes (height, width, 3) uint8 RGB frames as MP4."""

    def __init__(
        self, target: BinaryIO | Path, rate_hz: int | Fraction, encoding: dict[str, str] = ENCODING
    ) -> None:
        self._container = av.open(target, "w", format="mp4")
        stream = self._container.add_stream("libx264", rate_hz, options=encoding)
        assert isinstance(stream, av.VideoStream)
        stream.thread_count = 1
        self._stream, self._converter = stream, VideoReformatter()
        self.shape: tuple[int, ...] = ()
        self._count = 0

    def write(self, pixels: np.ndarray) -> None:
        self.write_frame(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24"))

    def write_frame(self, frame: av.VideoFrame) -> None:
        stream = self._stream
        shape = (frame.height, frame.width, 3)
        if not self.shape:
            self.shape = shape
            stream.height = frame.height
            stream.width = frame.width
            stream.pix_fmt = pixel_format(frame.height, frame.width)
        if shape != self.shape:
            raise FoldbotError(f"a camera's frames change from {self.shape} to {shape}")
        frame = self._converter.reformat(frame, format=stream.pix_fmt)
        frame.pts = self._count
        self._count += 1
        self._container.mux(stream.encode(frame))

    def close(self) -> None:
        if self.shape:
            self._container.mux(self._stream.encode())
        self._container.close()


def write_video(
    target: BinaryIO,
    frames: Iterable[np.ndarray],
    rate_hz: int,
    encoding: dict[str, str] = ENCODING,
) -> None:
    with closing(VideoWriter(target, rate_hz, encoding)) as writer:
        for pixels in frames:
            writer.write(pixels)


def count_frames(path: Path) -> int:
    """Return the number of frames that the file's index lists, or 0 if it has no index."""
    with _open_video(path) as (_, stream):
        return stream.frames


@contextmanager
def _open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        with av.open(path) as container:
            if not container.streams.video:
                raise FoldbotError(f"{path} holds no video")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise FoldbotError(f"cannot decode {path}: {error.strerror}") from None


@dataclass(frozen=True)
class Clip:
    """Some frames of a video file, decoded each time they are asked for."""

    path: Path
    start_s: float
    frames: int  # one for each tick
    rate_hz: float  # of the video
    upside_down: bool = False
    ticks_per_frame: int = 1

    @property
    def fingerprint(self) -> str:
        return fingerprint_values(
            fingerprint_file(self.path), self.start_s, self.frames, self.rate_hz, self.upside_down
        )

    def at(self, ticks: Sequence[int]) -> Iterator[np.ndarray]:
        """`ticks` rise. The frames between them are decoded, but not converted."""
        tick_counts = Counter(tick // self.ticks_per_frame for tick in ticks)  # by frame index
        indices = range(min(tick_counts), max(tick_counts) + 1)
        tolerance_s = 0.5 / self.rate_hz
        start_s = self.start_s + indices[0] / self.rate_hz
        converter = VideoReformatter()
        with _open_video(self.path) as (container, stream):
            stream.thread_count = 1
            container.seek(round(start_s * av.time_base))
            frames = (
                frame for frame in container.decode(stream) if frame.time >= start_s - tolerance_s
            )
            for index in indices:
                time_s = self.start_s + index / self.rate_hz
                if (frame := next(frames, None)) is None or frame.time > time_s + tolerance_s:
                    raise FoldbotError(
                        f"{self.path} has no frame at {time_s:.3f} s, for row {index}"
                    )
                if index in tick_counts:
                    pixels = converter.reformat(frame, format="rgb24").to_ndarray()
                    pixels = pixels[::-1, ::-1] if self.upside_down else pixels
                    yield from itertools.repeat(pixels, tick_counts[index])


@dataclass(frozen=True)
class Clips:
    """An episode's frames, one clip a camera."""

    clips: tuple[Clip | ImageColumn, ...]

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint_values([clip.fingerprint for clip in self.clips])

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        return self.at(range(self.clips[0].frames))

    def at(self, ticks: Sequence[int]) -> Iterator[tuple[np.ndarray, ...]]:
        return zip(*(clip.at(ticks) for clip in self.clips), strict=True)
