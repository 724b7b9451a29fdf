"""Training frames at the network's size: from a bounded cache on disk, or else from their video."""

import functools
import itertools
import logging
import math
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from fold_core.episode import Episode, Seekable
from fold_core.errors import FoldbotError
from fold_core.files import cache_folder, replacing
from fold_core.fingerprint import fingerprint_frames, fingerprint_values
from fold_core.robot import CAMERAS
from fold_policy.images import letterbox
from fold_trainer.workers import Crew, progress_bar

_FEW_FRAMES = 1500  # decoded sooner here than workers could start
_LIMIT_VARIABLE, _LIMIT_GB = "FOLDBOT_CACHE_GB", 100
_log = logging.getLogger(__name__)
_in_use: "WeakValueDictionary[Path, Reel]" = WeakValueDictionary()  # by this process


@dataclass(frozen=True, eq=False)
class Reel:
    """Some ticks of one episode. Their file is (ticks, cameras, height, width, 3) uint8."""

    episode: Episode
    ticks: np.ndarray
    size: tuple[int, int]

    @functools.cached_property
    def path(self) -> Path:
        key = fingerprint_values(fingerprint_frames(self.episode), self.size, self.ticks)
        return cache_folder("frames") / f"{key}.frames"

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.ticks), len(CAMERAS), *self.size, 3

    @property
    def bytes(self) -> int:
        return math.prod(self.shape)

    def write(self) -> None:
        with replacing(self.path) as draft, draft.open("wb") as file:
            for images in self._decoded(self.ticks):
                file.writelines(letterbox(image, self.size).data for image in images)

    def read(self, index: int, into: np.ndarray) -> bool:
        """Whether the cache had it. Opened each time: a process may keep few files open."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            if os.preadv(descriptor, [into.data], index * into.nbytes) != into.nbytes:
                raise FoldbotError(
                    f"{self.path} is cut short: delete it, and it will be made again"
                )
        finally:
            os.close(descriptor)
        return True

    def decode(self, index: int, into: np.ndarray) -> None:
        [images] = self._decoded(self.ticks[index : index + 1])
        into[:] = [letterbox(image, self.size) for image in images]

    def _decoded(self, ticks: np.ndarray) -> Iterable[Sequence[np.ndarray]]:
        if isinstance(frames := self.episode.frames, Seekable):
            return frames.at(ticks.tolist())
        return itertools.compress(frames, np.bincount(ticks).tolist())


def cache(reels: Sequence[Reel], crew: Crew) -> None:
    """Decode as many as there is room for, at the cost of the files that were used longest ago."""
    folder, reels = cache_folder("frames"), [reel for reel in reels if len(reel.ticks)]
    folder.mkdir(parents=True, exist_ok=True)
    _in_use.update({reel.path: reel for reel in reels})
    missing = []
    for reel in reels:
        try:
            os.utime(reel.path)
        except FileNotFoundError:
            missing.append(reel)
    if not missing:
        return
    missing = list({reel.path: reel for reel in missing}.values())  # copies share one file
    missing.sort(key=lambda reel: isinstance(reel.episode.frames, Seekable))  # bags first
    ends_bytes = np.cumsum([reel.bytes for reel in missing])
    count = np.searchsorted(ends_bytes, _make_room(folder, int(ends_bytes[-1])), "right")
    chosen, left = missing[:count], missing[count:]
    if left:
        lack = f"The cache in {folder} lacks room for {sum(r.bytes for r in left) / 1e9:.1f} GB"
        remedy = f"raise {_LIMIT_VARIABLE} or frame_stride, or set FOLDBOT_CACHE elsewhere"
        if not isinstance(left[0].episode.frames, Seekable):
            raise FoldbotError(f"{lack} of frames: convert the bags to a dataset, {remedy}")
        _log.warning(f"{lack}, so {len(left)} episodes are read slowly, from video: {remedy}")
    is_many = crew.size > 1 and sum(len(reel.ticks) for reel in chosen) > _FEW_FRAMES
    with progress_bar("Decoding", len(chosen)) as advance:
        for _ in crew.in_order(Reel.write, chosen) if is_many else map(Reel.write, chosen):
            advance()


def _make_room(folder: Path, wanted_bytes: int) -> float:
    """Returns how many bytes may now be written. A tenth of the disk's free space is left alone."""
    try:
        limit_bytes = 1e9 * float(os.environ.get(_LIMIT_VARIABLE) or _LIMIT_GB)
    except ValueError:
        raise FoldbotError(f"{_LIMIT_VARIABLE} must be a number of gigabytes") from None
    files = {path: path.stat() for path in folder.glob("*.frames")}
    used_bytes = sum(each.st_size for each in files.values())
    room_bytes = min(limit_bytes - used_bytes, 0.9 * shutil.disk_usage(folder).free)
    for path in sorted(files.keys() - _in_use.keys(), key=lambda path: files[path].st_mtime):
        if room_bytes >= wanted_bytes:
            break
        path.unlink(missing_ok=True)
        room_bytes += files[path].st_size
    return room_bytes
