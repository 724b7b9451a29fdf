"""Content fingerprints, by which derived data identifies its source, whatever its path."""

import hashlib
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from fold_core.episode import Episode
from fold_core.files import cache_folder

_MIN_CACHED_BYTES = 4 * 2**20  # a smaller file is hashed in about a millisecond
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9  # of the coarsest file system, FAT
_FINGERPRINT_LENGTH = 32


def fingerprint_values(*values: object) -> str:
    """Return a fingerprint of NumPy arrays and JSON-serializable values, in order."""
    digest = xxhash.xxh3_128()
    for value in values:
        if isinstance(value, np.ndarray):
            digest.update(f"{value.dtype}{value.shape}".encode())
            digest.update(value.tobytes())
        else:
            digest.update(json.dumps([value], sort_keys=True).encode())
    return digest.hexdigest()


def fingerprint_file(path: Path) -> str:
    """Return a fingerprint of the file's bytes.

    The result for a large file is cached under its inode and change time. Every write updates the
    change time, and `cp -p` and `rsync -t` cannot restore it.
    """
    status = path.stat()
    age_ns = time.time_ns() - status.st_ctime_ns
    if status.st_size < _MIN_CACHED_BYTES or age_ns < _TIMESTAMP_RESOLUTION_NS:
        return _hash_file(path)
    key = fingerprint_values(
        str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )
    cache_path = cache_folder("fingerprints") / key
    with suppress(OSError):
        if len(fingerprint := cache_path.read_text()) == _FINGERPRINT_LENGTH:
            return fingerprint
    fingerprint = _hash_file(path)
    with suppress(OSError):  # a read-only cache only costs time
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(fingerprint)
    return fingerprint


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def fingerprint_frames(episode: Episode) -> str:
    """Return the `fingerprint` of stored frames, or hash the pixels of frames in memory."""
    if stored_fingerprint := getattr(episode.frames, "fingerprint", None):
        return str(stored_fingerprint)
    return fingerprint_values([fingerprint_values(*images) for images in episode.frames])


def fingerprint_episode(episode: Episode) -> str:
    """Return a fingerprint of all that training reads: frames, columns and labels."""
    return fingerprint_values(
        fingerprint_frames(episode),
        episode.rate_hz,
        episode.joints_rad,
        episode.actions_rad,
        episode.intervention,
        episode.held,
        episode.keypoints_m,
        episode.predictions,
        episode.pinching,
        episode.outcome.garment_type,
        episode.outcome.garment,
        episode.outcome.success,
        episode.outcome.thresholds_m,
        episode.notes.strategy,
        episode.notes.film_every,
    )


def fingerprint_episodes(episodes: Iterable[Episode]) -> str:
    """Return a fingerprint of a source's episodes that does not depend on their order."""
    return fingerprint_values(sorted(map(fingerprint_episode, episodes)))
