"""Reads all that can still be read of one damaged storage file, and records what cannot."""

import bisect
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from backports import zstd
from mcap import records
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.summary import Summary

from fold_dagger.bag_storage import StoredMessage, describe_channel, read_sqlite_topics
from fold_dagger.bag_writer import LABELS_RECORD
from fold_dagger.message_types import Kind

_MCAP_MAGIC_BYTES = 8
_MAX_UNREADABLE_ROW_RUN = 10_000  # past the last readable row, where the row count is unknown


@dataclass
class FileSalvage:
    """The attributes are complete once `read_messages` is exhausted."""

    path: Path
    scratch_directory: Path
    kinds: dict[str, Kind] = field(default_factory=dict)  # by topic
    labels: dict[str, str] = field(default_factory=dict)
    is_truncated: bool = False
    damaged_chunk_count: int = 0
    lost_message_count: int = 0
    lost_bytes: int = 0

    def read_messages(self) -> Iterator[StoredMessage]:
        """Yield messages in file order. A message's topic is in `kinds` by then."""
        with tempfile.TemporaryDirectory(dir=self.scratch_directory) as directory:
            path = self.path
            if path.suffix == ".zstd":
                path = Path(directory, path.stem)
                self._expand(path)
            if path.suffix == ".db3":
                yield from self._read_sqlite(self._copy_with_journal(path, Path(directory)))
            else:
                yield from self._read_mcap(path)

    def _expand(self, target_path: Path) -> None:
        with zstd.open(self.path) as source, target_path.open("wb") as target:
            try:
                while block := source.read1():
                    target.write(block)
            except (EOFError, zstd.ZstdError):
                self.is_truncated = True

    @staticmethod
    def _copy_with_journal(path: Path, directory: Path) -> Path:
        """SQLite replays a killed recorder's journal by writing, so it gets a copy."""
        if path.parent != directory:
            for suffix in ("", "-wal", "-journal"):
                if (source := path.with_name(path.name + suffix)).exists():
                    shutil.copyfile(source, directory / source.name)
        return directory / path.name

    def _read_sqlite(self, path: Path) -> Iterator[StoredMessage]:
        with closing(sqlite3.connect(path)) as database:
            try:
                # Otherwise SQLite rejects a file that is shorter than its header says.
                database.execute("PRAGMA writable_schema = ON")
                topics = read_sqlite_topics(database)
            except sqlite3.DatabaseError:
                self.is_truncated = True
                self.lost_bytes += path.stat().st_size
                return
            self.kinds = dict(topics.values())
            query = "SELECT topic_id, timestamp, data FROM messages WHERE id = ?"
            try:
                [last_id] = database.execute("SELECT coalesce(max(id), 0) FROM messages").fetchone()
            except sqlite3.DatabaseError:
                last_id = None
                self.is_truncated = True
            row_id = 0
            unreadable_run = 0
            while unreadable_run < _MAX_UNREADABLE_ROW_RUN if last_id is None else row_id < last_id:
                row_id += 1
                try:
                    row = database.execute(query, (row_id,)).fetchone()
                except sqlite3.DatabaseError:
                    row = ()
                if row and row[0] in topics and isinstance(row[2], bytes):
                    self.lost_message_count += unreadable_run
                    unreadable_run = 0
                    yield StoredMessage(topics[row[0]][0], row[1], row[2])
                elif row is not None or last_id is None:
                    unreadable_run += 1
            if last_id is not None:
                self.lost_message_count += unreadable_run

    def _read_mcap(self, path: Path) -> Iterator[StoredMessage]:
        with path.open("rb") as stream:
            size_bytes = path.stat().st_size
            summary = Summary()
            with suppress(Exception):  # damage can make the parser raise anything
                reader = SeekingReader(stream, record_size_limit=size_bytes)
                summary = reader.get_summary() or summary
            # The summary repeats the definitions, which may have been in a damaged chunk.
            schemas = dict(summary.schemas)
            topics: dict[int, str] = {}  # by channel id
            for channel in summary.channels.values():
                self._add_channel(channel, schemas, topics)
            chunk_offsets = sorted(index.chunk_start_offset for index in summary.chunk_indexes)
            for record in self._read_records(stream, size_bytes, chunk_offsets):
                match record:
                    case records.Schema():
                        schemas[record.id] = record
                    case records.Channel():
                        self._add_channel(record, schemas, topics)
                    case records.Message() if record.channel_id in topics:
                        yield StoredMessage(topics[record.channel_id], record.log_time, record.data)
                    case records.Message():
                        self.lost_message_count += 1
                    case records.Metadata() if record.name == LABELS_RECORD:
                        self.labels |= record.metadata

    def _add_channel(
        self, channel: records.Channel, schemas: dict[int, records.Schema], topics: dict[int, str]
    ) -> None:
        """Skip a channel whose schema is lost, or whose topic already has another type."""
        if channel.schema_id and channel.schema_id not in schemas:
            return
        kind = describe_channel(channel, schemas.get(channel.schema_id))
        if self.kinds.setdefault(channel.topic, kind).name == kind.name:
            topics[channel.id] = channel.topic

    def _read_records(
        self, stream: BinaryIO, size_bytes: int, chunk_offsets: list[int]
    ) -> Iterator[records.McapRecord]:
        """After a damaged record, continue at the next of `chunk_offsets`, if there is one."""
        offset = _MCAP_MAGIC_BYTES
        while True:
            next_chunk_offset = _find_next_offset(chunk_offsets, offset)
            stream.seek(offset)
            reader = StreamReader(
                stream,
                skip_magic=True,
                emit_chunks=True,
                record_size_limit=size_bytes,
            )
            try:
                record = next(reader.records)
                is_damaged = next_chunk_offset is not None and stream.tell() > next_chunk_offset
            except Exception:  # noqa: BLE001 (damage can make the parser raise anything)
                is_damaged = True
            if is_damaged:
                self.lost_bytes += max(0, (next_chunk_offset or size_bytes) - offset)
                if next_chunk_offset is None:
                    self.is_truncated = True
                    return
                if offset in chunk_offsets:
                    self.damaged_chunk_count += 1
                offset = next_chunk_offset
                continue
            offset = stream.tell()
            if isinstance(record, records.DataEnd) and next_chunk_offset is None:
                return
            yield from self._open_chunk(record) if isinstance(record, records.Chunk) else [record]

    def _open_chunk(self, chunk: records.Chunk) -> list[records.McapRecord]:
        try:
            return breakup_chunk(chunk, validate_crc=True)
        except Exception:  # noqa: BLE001 (damage can make the decompressor raise anything)
            self.damaged_chunk_count += 1
            self.lost_bytes += len(chunk.data)
            return []


def _find_next_offset(sorted_offsets: list[int], offset: int) -> int | None:
    index = bisect.bisect_right(sorted_offsets, offset)
    return sorted_offsets[index] if index < len(sorted_offsets) else None
