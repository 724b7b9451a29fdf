"""All that the roles share: batches and bags that never change, and versions behind a pointer."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Protocol

from filelock import FileLock

from fold_core.errors import FoldbotError
from fold_core.files import write_json
from fold_policy.card import POINTER_FILE, Pointer, version_folder

type Kind = Literal["episodes", "bags"]

STATE_FILE = "state.safetensors"
NAME = re.compile(r"\w[\w.+-]*", re.ASCII)  # what a store lists becomes a folder's name


class Store(Protocol):
    poll_s: float

    def latest(self) -> int | None: ...

    def version(self, number: int) -> Path:
        """A local folder with that checkpoint and its ledger."""

    def state(self, number: int) -> Path | None:
        """The optimiser's, which is kept only for the latest version, and not after a rollback."""

    def publish(self, number: int, checkpoint: Path, state: Path | None) -> bool:
        """Make it the latest, all at once. False if the latest is no longer the one before it."""

    def names(self, kind: Kind) -> list[str]: ...

    def put(self, kind: Kind, folders: Mapping[str, Path]) -> None:
        """Each appears whole or not at all. A name that is there already is left as it is."""

    def fetch(self, kind: Kind, name: str) -> Path: ...


@contextmanager
def appearing(target: Path) -> Iterator[Path]:
    """Yields a folder to fill, which then becomes `target` unless another got there first."""
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in draft.rglob("*"):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        try:
            draft.rename(target)
        except OSError:
            if not target.exists():
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


class FolderStore:
    poll_s = 1.0

    def __init__(self, root: Path) -> None:
        self._root = root.expanduser().resolve()

    def __str__(self) -> str:
        return str(self._root)

    def latest(self) -> int | None:
        path = self._root / POINTER_FILE
        return Pointer.load(path).version if path.exists() else None

    def version(self, number: int) -> Path:
        if not 0 <= number <= (self.latest() or 0):
            raise FoldbotError(f"{self} has no version {number}")
        return self._root / version_folder(number)

    def state(self, number: int) -> Path | None:
        path = self._root / f"resume/{number:06d}" / STATE_FILE
        return path if path.exists() else None

    def publish(self, number: int, checkpoint: Path, state: Path | None) -> bool:
        self._root.mkdir(parents=True, exist_ok=True)
        version, resume = self._root / version_folder(number), self._root / f"resume/{number:06d}"
        with FileLock(self._root / ".lock"):
            if self.latest() != (number - 1 if number else None):
                return False
            if number == 0 and (version.parent / "000001").exists():
                raise FoldbotError(f"{self} has versions but has lost its {POINTER_FILE}")
            for unpointed in (version, resume):  # left by a kill; nobody has been told of them
                shutil.rmtree(unpointed, ignore_errors=True)
            with appearing(version) as draft:
                shutil.copytree(checkpoint, draft, dirs_exist_ok=True)
            if state:
                with appearing(resume) as draft:
                    shutil.copy(state, draft / STATE_FILE)
            write_json(self._root / POINTER_FILE, Pointer(version=number).model_dump())
            for old in set(resume.parent.glob("*")) - {resume}:
                shutil.rmtree(old)
        return True

    def names(self, kind: Kind) -> list[str]:
        return sorted(p.name for p in (self._root / kind).glob("*") if NAME.fullmatch(p.name))

    def put(self, kind: Kind, folders: Mapping[str, Path]) -> None:
        for name, folder in folders.items():
            if not (target := self.fetch(kind, name)).exists():
                with appearing(target) as draft:
                    shutil.copytree(folder, draft, dirs_exist_ok=True)

    def fetch(self, kind: Kind, name: str) -> Path:
        if not NAME.fullmatch(name):
            raise FoldbotError(f"'{name}' is not a name that a store can hold")
        return self._root / kind / name
