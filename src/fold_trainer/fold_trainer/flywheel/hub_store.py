"""A store in two private Hugging Face repositories of one name: a model and a dataset.

The Hub asks for under 100,000 files a repository, 10,000 a folder and 100 a commit, for files of
modest size, and for few commits. So each folder goes up as one tar file, in parts if it is large,
and whatever has been waiting shares a commit.
"""

import copy
import hashlib
import itertools
import logging
import re
import shutil
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from fold_core.errors import FoldbotError
from fold_policy.card import POINTER_FILE, Pointer, version_folder
from fold_policy.hub import TRANSFER_ERRORS, describe_refusal
from fold_trainer.flywheel.store import NAME, STATE_FILE, Kind, appearing

PART_BYTES = 5 * 10**9
_FOLDERS_A_COMMIT = 30
_RETRY_S = (30, 60, *[120] * 35)  # outlasts the hour that a limit on commits can take to lift
_CONFLICTS = (409, 412)
_log = logging.getLogger(__name__)


class HubStore:
    poll_s = 60.0
    commit_gap_s = 30.0  # the Hub takes 128 an hour

    def __init__(self, repo_id: str, mirror: Path) -> None:
        self._repo, self._mirror, self._api = repo_id, mirror.resolve(), HfApi()
        self._committed_s = dict.fromkeys(("model", "dataset"), -float("inf"))
        self._listed: dict[str, dict[str, list[str]]] = {"model": {}, "dataset": {}}
        self._mirror.mkdir(parents=True, exist_ok=True)
        for repo_type in self._listed:
            self._call(self._api.create_repo, private=True, exist_ok=True, repo_type=repo_type)

    def __str__(self) -> str:
        return f"hf://{self._repo}"

    def latest(self) -> int | None:
        """A version and the pointer to it share a commit, so the listing tells as well."""
        found = (re.fullmatch(r"versions/([0-9]{6})", each) for each in self._list("model")[1])
        return max((int(each[1]) for each in found if each), default=None)

    def version(self, number: int) -> Path:
        if not (folder := self._download("model", version_folder(number))):
            raise FoldbotError(f"{self} has no version {number}")
        return folder

    def state(self, number: int) -> Path | None:
        folder = self._download("model", f"resume/{number:06d}")
        for old in set(self._mirror.glob("resume/*")) - {folder}:
            shutil.rmtree(old)
        return folder and folder / STATE_FILE

    def publish(self, number: int, checkpoint: Path, state: Path | None) -> bool:
        head, listed = self._list("model")
        if version_folder(number) in listed or (
            number and version_folder(number - 1) not in listed
        ):
            return False
        folders = {version_folder(number): list(checkpoint.iterdir())}
        folders |= {f"resume/{number:06d}": [state]} if state else {}
        stale = [part for name in listed if name.startswith("resume/") for part in listed[name]]
        changes = [
            CommitOperationAdd(POINTER_FILE, Pointer(version=number).model_dump_json().encode()),
            *map(CommitOperationDelete, stale),
        ]
        try:
            self._commit("model", folders, changes, head)
        except HfHubHTTPError:
            return False
        try:
            self._purge_states_before(number)
        except FoldbotError as error:  # the version is published, and the next purge covers these
            _log.warning(f"Old optimiser states still count towards the storage quota: {error}")
        return True

    def names(self, kind: Kind) -> list[str]:
        listed = [
            Path(each).name for each in self._list("dataset")[1] if each.startswith(f"{kind}/")
        ]
        return sorted(filter(NAME.fullmatch, listed))

    def put(self, kind: Kind, folders: Mapping[str, Path]) -> None:
        there = set(self.names(kind)) if folders else set()
        for some in itertools.batched(sorted(folders.keys() - there), _FOLDERS_A_COMMIT):
            contents = {_place(kind, name): list(folders[name].iterdir()) for name in some}
            self._commit("dataset", contents, [], None)

    def fetch(self, kind: Kind, name: str) -> Path:
        if not (folder := self._download("dataset", _place(kind, name))):
            raise FoldbotError(f"{self} no longer has {name}")
        return folder

    def _purge_states_before(self, number: int) -> None:
        """Delete older optimiser states permanently: a deleting commit frees no storage."""
        stored = self._call(lambda repo_id: list(self._api.list_lfs_files(repo_id)))
        siblings = self._call(self._api.repo_info, files_metadata=True).siblings or ()
        # Objects are shared by content, so a state that was published again has its old filename.
        referenced_oids = {sibling.lfs.sha256 for sibling in siblings if sibling.lfs}
        superseded = [
            file
            for file in stored
            if (match := re.fullmatch(r"resume/([0-9]{6})\.tar\.[0-9]+", file.filename))
            and int(match[1]) < number
            and file.file_oid not in referenced_oids
        ]
        # A rewritten history would invalidate the parent commit of a concurrent publisher.
        self._call(self._api.permanently_delete_lfs_files, superseded, rewrite_history=False)

    def _list(self, repo_type: str) -> tuple[str, dict[str, list[str]]]:
        """The latest commit, and the parts of each folder in it."""
        info, parts = self._call(self._api.repo_info, repo_type=repo_type), defaultdict(list)
        for name in sorted(each.rfilename for each in info.siblings or ()):
            folder, is_tar, _ = name.rpartition(".tar.")
            if is_tar:
                parts[folder].append(name)
        self._listed[repo_type] = dict(parts)
        return info.sha, self._listed[repo_type]

    def _download(self, repo_type: str, folder: str) -> Path | None:
        if (target := self._mirror / folder).exists():
            return target
        if not (
            parts := self._listed[repo_type].get(folder) or self._list(repo_type)[1].get(folder)
        ):
            return None
        with tempfile.TemporaryDirectory(dir=self._mirror) as scratch, appearing(target) as draft:
            with Path(scratch, "whole").open("wb") as whole:
                for part in parts:
                    path = Path(
                        self._call(
                            self._api.hf_hub_download, part, repo_type=repo_type, local_dir=scratch
                        )
                    )
                    with path.open("rb") as file:
                        shutil.copyfileobj(file, whole)
                    path.unlink()
            try:
                with tarfile.open(whole.name, "r:") as archive:
                    archive.extractall(draft, filter="data")  # nothing may lead outside
            except tarfile.TarError as error:
                raise FoldbotError(f"{self} has a bad archive, {folder}: {error}") from None
        return target

    def _commit(
        self,
        repo_type: str,
        folders: Mapping[str, list[Path]],
        changes: list[Any],
        parent: str | None,
    ) -> None:
        with tempfile.TemporaryDirectory(dir=self._mirror) as scratch:
            parts = {
                f"{folder}.tar.{index:03d}": part
                for number, (folder, paths) in enumerate(folders.items())
                for index, part in enumerate(_packed(paths, Path(scratch, str(number))))
            }

            def commit(repo_id: str) -> None:  # an operation can be sent only once
                additions = [CommitOperationAdd(name, part) for name, part in parts.items()]
                self._api.create_commit(
                    repo_id,
                    [*additions, *map(copy.copy, changes)],
                    commit_message=f"Add {next(iter(folders))}",
                    repo_type=repo_type,
                    parent_commit=parent,
                )

            time.sleep(max(0, self._committed_s[repo_type] + self.commit_gap_s - time.monotonic()))
            self._call(commit, expects_conflict=parent is not None)
            self._committed_s[repo_type] = time.monotonic()

    def _call(
        self,
        request: Callable[..., Any],
        *args: Any,
        expects_conflict: bool = False,
        **options: Any,
    ) -> Any:
        """Waits out rate limits, outages and other writers."""
        for wait_s in _RETRY_S:
            try:
                return request(self._repo, *args, **options)
            except HfHubHTTPError as error:
                status, cause = error.response.status_code, str(error).splitlines()[0]
                if status in _CONFLICTS and expects_conflict:
                    raise
                if status < 500 and status not in (429, *_CONFLICTS):
                    raise FoldbotError(describe_refusal(self._repo, error)) from None
                asked = error.response.headers.get("Retry-After", "")
                wait_s = int(asked) if asked.isdigit() else wait_s
            except (*TRANSFER_ERRORS, LocalEntryNotFoundError) as error:
                cause = repr(error)
            _log.warning(f"The Hub is not answering ({cause}). Trying again in {wait_s} s")
            time.sleep(wait_s)
        raise FoldbotError(f"gave up on the Hub: {cause} Nothing is lost: run the command again")


def _place(kind: Kind, name: str) -> str:
    if not NAME.fullmatch(name):
        raise FoldbotError(f"'{name}' is not a name that a store can hold")
    return f"{kind}/{hashlib.sha256(name.encode()).hexdigest()[:2]}/{name}"


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def _packed(paths: list[Path], archive: Path) -> list[Path]:
    """The parts of a tar file. They are cut off its end, so that the disk holds it only once."""
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path in paths:
            tar.add(path, path.name, filter=_anonymous)
    parts = []
    with archive.open("r+b") as whole:
        for start in reversed(range(PART_BYTES, archive.stat().st_size, PART_BYTES)):
            parts.append(archive.with_suffix(f".{start}"))
            with parts[-1].open("wb") as part:
                whole.seek(start)
                shutil.copyfileobj(whole, part)
            whole.truncate(start)
    return [archive, *reversed(parts)]
