"""`foldbot recover`: copies all that can be read of a damaged bag into a whole MCAP bag."""

import itertools
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from fold_core.errors import FoldbotError
from fold_dagger.bag_storage import (
    STORAGE_SUFFIXES,
    StoredMessage,
    decompress_message,
    get_split_index,
    open_storage,
    read_metadata,
)
from fold_dagger.bag_writer import FORMAT_LABEL, BagWriter
from fold_dagger.message_types import Kind, describe_type, typestore
from fold_dagger.salvage import FileSalvage
from fold_dagger.shelf import get_recovered_path, is_intact


@dataclass
class Recovery:
    bag: Path
    messages: int = 0
    duration_s: float = 0
    losses: list[str] = field(default_factory=list)
    lost_bytes: int = 0  # that were in the files, and could not be read
    is_original_intact: bool = False

    def __str__(self) -> str:
        unread = f" ({self.lost_bytes} bytes could not be read)" if self.lost_bytes else ""
        lines = [
            f"Wrote {self.bag}: {self.messages} messages over {self.duration_s:.2f} s, indexed.",
            f"Lost: {'; '.join(self.losses) or 'nothing'}{unread}.",
        ]
        if self.is_original_intact:
            lines.append("The original is intact, so foldbot goes on reading it and not the copy.")
        return "\n".join(lines)


def recover(path: Path) -> Recovery:
    """`path` is a bag's directory or one storage file. It is only read."""
    path = path.resolve()
    metadata: dict[str, Any] = {}
    with suppress(FoldbotError):  # the storage files are enough
        metadata = read_metadata(path)
    files = _find_storage_files(path)
    recovery = Recovery(get_recovered_path(path))
    if recovery.bag.exists():
        raise FoldbotError(f"{recovery.bag} is there already: remove it to recover again")
    draft_directory = recovery.bag.with_name(f".{recovery.bag.name}.draft")
    shutil.rmtree(draft_directory, ignore_errors=True)  # from a recovery that was killed
    writer = BagWriter(draft_directory / recovery.bag.name, {})
    try:
        salvages = [FileSalvage(file, draft_directory) for file in files]
        checksum = _copy_messages(salvages, writer, recovery)
        if not writer.counts:
            raise FoldbotError(f"{path} holds no whole message: there is nothing to recover")
        if path.is_dir():
            recovery.losses += _describe_missing_data(files, metadata, writer.counts.total())
        labels = {key: value for salvage in salvages for key, value in salvage.labels.items()}
        labels |= metadata.get("custom_data", {})
        if FORMAT_LABEL in labels and "success" not in labels:
            recovery.losses.append("the attempt's outcome")
        writer.label(labels | {"recovered_from": path.name})
        writer.close()
        _read_back(writer.folder, checksum, recovery)
        writer.folder.rename(recovery.bag)
    finally:
        writer.abandon()
        shutil.rmtree(draft_directory)
    recovery.is_original_intact = is_intact(path)
    return recovery


def _find_storage_files(path: Path) -> list[Path]:
    if not path.exists():
        raise FoldbotError(f"{path} does not exist")
    if path.is_file():
        return [path]
    files = sorted(file for file in path.iterdir() if file.name.endswith(STORAGE_SUFFIXES))
    # The recorder deletes a file only once its compressed copy is complete.
    files = [file for file in files if file.suffix != ".zstd" or file.with_suffix("") not in files]
    if not files:
        raise FoldbotError(f"{path} holds no .mcap or .db3 file: name one bag's directory")
    return sorted(files, key=get_split_index)


def _hash_message(message: StoredMessage) -> int:
    """The sum of these is a checksum that does not depend on the messages' order."""
    digest = xxhash.xxh3_64(f"{message.topic} {message.log_time_ns} ".encode())
    digest.update(message.data)
    return digest.intdigest()


def _copy_messages(salvages: list[FileSalvage], writer: BagWriter, recovery: Recovery) -> int:
    """Add what each file lost to `recovery`, and return the checksum of what was written."""
    checksum = 0
    start_ns = None
    for salvage in salvages:
        end_ns = None
        for message in salvage.read_messages():
            if (data := decompress_message(message.data)) is None:
                salvage.lost_message_count += 1
                continue
            writer.add_topic(message.topic, _add_definition(salvage.kinds[message.topic]))
            writer.write(message.topic, message.log_time_ns, data)
            checksum += _hash_message(message._replace(data=data))
            start_ns = message.log_time_ns if start_ns is None else start_ns
            end_ns = max(end_ns or 0, message.log_time_ns)
        for topic, kind in salvage.kinds.items():  # those without messages
            writer.add_topic(topic, _add_definition(kind))
        location = f" in {salvage.path.name}" if len(salvages) > 1 else ""
        recovery.lost_bytes += salvage.lost_bytes
        if salvage.damaged_chunk_count:
            recovery.losses.append(
                f"{salvage.damaged_chunk_count} damaged chunks of messages{location}"
            )
        if salvage.lost_message_count:
            recovery.losses.append(f"{salvage.lost_message_count} damaged messages{location}")
        if salvage.is_truncated:
            if start_ns is None or end_ns is None:
                recovery.losses.append(f"all of {salvage.path.name}")
            else:
                end_s = (end_ns - start_ns) / 1e9
                recovery.losses.append(f"whatever came after {end_s:.2f} s{location}")
    return checksum


def _add_definition(kind: Kind) -> Kind:
    """MCAP readers need the definitions that an SQLite bag from before Iron lacks."""
    if kind.definition or kind.name not in typestore().types:
        return kind
    return describe_type(kind.name)._replace(qos=kind.qos)


def _describe_missing_data(
    files: list[Path], metadata: dict[str, Any], message_count: int
) -> list[str]:
    """Compare what was found with `metadata.yaml`, or else with the split files' numbers."""
    present_names = {file.name.removesuffix(".zstd") for file in files}
    losses = [
        f"the missing file {name}"
        for name in metadata.get("relative_file_paths", ())
        if name.removesuffix(".zstd") not in present_names
    ]
    if not metadata:
        indices = sorted({-1, *map(get_split_index, files)})
        losses += [
            f"the missing splits from number {previous + 1} to {index - 1}"
            for previous, index in itertools.pairwise(indices)
            if index > previous + 1
        ]
    expected_count = metadata.get("message_count")
    if isinstance(expected_count, int) and expected_count > message_count:
        missing_count = expected_count - message_count
        losses.append(f"in all, {missing_count} of the {expected_count} messages recorded")
    return losses


def _read_back(path: Path, expected_checksum: int, recovery: Recovery) -> None:
    """Read the copy through its index, as `convert` will, and take the figures from it."""
    checksum = 0
    with open_storage(path) as storage:
        recovery.duration_s = (storage.indexed_duration_ns or 0) / 1e9
        for message in storage.read_messages(storage.kinds):
            checksum += _hash_message(message)
            recovery.messages += 1
    if checksum != expected_checksum:
        raise FoldbotError(f"the copy for {recovery.bag} does not read back: check the disk")
