"""Frees the shared memory that killed nodes left: up to 35 MB each."""

import fcntl
import time
from contextlib import suppress
from pathlib import Path

_LOCKS = f"fastrtps_{'[0-9a-f]' * 16}_el"  # a segment's owner locks this for as long as it lives
_YOUNG_S = 10  # the lock is taken a moment after its file is made


def free_abandoned_segments() -> None:
    for lock in Path("/dev/shm").glob(_LOCKS):
        # It may be locked, another user's, or just freed by another launch.
        with suppress(OSError), lock.open("rb") as file:
            if time.time() - lock.stat().st_mtime > _YOUNG_S:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock.with_name(lock.name.removesuffix("_el")).unlink(missing_ok=True)
                lock.unlink()
