"""Bounded reads, and writes of which a kill leaves the old content or the new, never a part."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fold_core.errors import FoldbotError, reading

_MOST_JSON_MB = 64


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file name to write to. It takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        draft.touch()
        default_mode = draft.stat().st_mode
        draft.unlink()
        yield draft
        with suppress(PermissionError):  # FAT and some network file systems have no modes
            draft.chmod(default_mode)  # safetensors creates its files with mode 0600
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_bytes(path: Path, most_mb: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(most_mb * 10**6 + 1)
    if len(content) > most_mb * 10**6:
        raise FoldbotError(f"{path} is over {most_mb} MB, the most that such a file may be")
    return content


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(read_bytes(path, _MOST_JSON_MB))


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other foldbot commands out of it. The lock dies with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FoldbotError(f"another foldbot command is writing to {folder}") from None
        yield
    finally:
        os.close(descriptor)


def cache_folder(name: str) -> Path:
    """Where things that can be made again are kept. Deleting it is always safe."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foldbot"
    return Path(os.environ.get("FOLDBOT_CACHE") or default) / name
