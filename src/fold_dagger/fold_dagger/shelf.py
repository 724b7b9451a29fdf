"""A folder of bags: finding the ones that count, and discarding without deleting."""

import functools
import logging
import os
from pathlib import Path

from fold_core.errors import FoldbotError
from fold_dagger.bag_storage import METADATA_FILE, STORAGE_SUFFIXES, fingerprint_bag, open_storage

DISCARDED, RECOVERED = "discarded", "_recovered"
_log = logging.getLogger(__name__)


def find_bags(path: Path, *, quietly: bool = False) -> list[Path]:
    """`path` itself, or the bags at any depth under it that were not discarded, in name order.

    Of a bag and its recovered copy, only one counts: the original if it is intact.
    """
    bags = list_all_bags(path, quietly=quietly)
    superseded = set()
    for bag in bags:
        if (copy := get_recovered_path(bag)) in bags:
            superseded.add(copy if is_intact(bag) else bag)
    return sorted(bags - superseded)


def list_all_bags(path: Path, *, quietly: bool, with_discarded: bool = False) -> set[Path]:
    """Return the closed bags at or under `path`, with both an original and its recovered copy."""
    if path.is_file():
        return {path} if path.name.endswith(STORAGE_SUFFIXES) else set()
    bags = set()
    for directory, children, files in path.walk(follow_symlinks=False):
        children[:] = sorted(
            name for name in children if name[0] != "." and (with_discarded or name != DISCARDED)
        )
        # A link to a bag counts, but links are not searched: they may lead round in a circle.
        bags |= {directory / name for name in files if (directory / name / METADATA_FILE).is_file()}
        stored = {directory / name for name in files if name.endswith(STORAGE_SUFFIXES)}
        if METADATA_FILE in files:
            bags.add(directory)
        elif not any(file.name.startswith(f"{directory.name}_") for file in stored):
            bags |= stored
        elif directory == path:
            raise FoldbotError(f"{path} was never closed. Repair it: foldbot recover {path}")
        elif not quietly and not (get_recovered_path(directory) / METADATA_FILE).exists():
            _log.warning(
                f"Skipping {directory}, which was never closed: foldbot recover repairs it"
            )
    return bags


def get_recovered_path(bag: Path) -> Path:
    """Return where `recover` writes its copy of a bag's directory or of a bare storage file."""
    if bag.is_file():
        bag = Path(str(bag).removesuffix(".zstd")).with_suffix("")
    return Path(f"{bag}{RECOVERED}")


def is_intact(bag: Path) -> bool:
    """Whether every message of the bag can be read."""
    try:
        return _read_every_message(bag, fingerprint_bag(bag))
    except FoldbotError:
        return False


@functools.cache
def _read_every_message(bag: Path, fingerprint: str) -> bool:
    """`fingerprint` keys the cache: a station searches its directory every few seconds."""
    try:
        with open_storage(bag) as storage:
            count = sum(1 for message in storage.read_messages(storage.kinds) if message.data)
            return count == sum(storage.counts.values())
    except FoldbotError:
        return False


class Shelf:
    """The bags that one recorder has saved."""

    def __init__(self) -> None:
        self.kept: list[Path] = []
        self._discarded: list[Path] = []  # where each used to be

    def discard(self) -> str:
        if not self.kept:
            raise FoldbotError("there is no saved attempt to discard")
        bag = self.kept[-1]
        _move(bag, bag.parent / DISCARDED / bag.name)
        self._discarded.append(self.kept.pop())
        return f"Moved {bag.name} to {DISCARDED}/"

    def undo(self) -> str:
        if not self._discarded:
            raise FoldbotError("there is no discard to undo")
        bag = self._discarded[-1]
        _move(bag.parent / DISCARDED / bag.name, bag)
        self.kept.append(self._discarded.pop())
        return f"Restored {bag.name}"


def _move(source: Path, target: Path) -> None:
    try:
        target.parent.mkdir(exist_ok=True)
        os.rename(source, target)
    except OSError as error:
        raise FoldbotError(f"cannot move {source}: {error.strerror}") from None
