"""Reads the serialized messages of a rosbag2 bag: MCAP or SQLite, split, with any compression.

rosbags' readers reject a whole bag for one topic whose schema or serialization they cannot parse,
so the files are read directly and only the topics in use are ever interpreted.
"""

import re
import shutil
import sqlite3
import struct
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from backports import zstd
from mcap import records
from mcap.exceptions import McapError
from mcap.reader import NonSeekingReader, SeekingReader
from mcap.stream_reader import CRCValidationError, StreamReader

from fold_core.config import read_yaml
from fold_core.errors import FoldbotError, reading
from fold_core.fingerprint import fingerprint_file, fingerprint_values
from fold_dagger.bag_writer import FORMAT_LABEL, LABELS_RECORD
from fold_dagger.message_types import Kind

METADATA_FILE = "metadata.yaml"
STORAGE_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # a CDR message starts with a zero byte
_READ_ERRORS = (
    McapError,
    CRCValidationError,
    sqlite3.Error,
    struct.error,
    zstandard.ZstdError,
    zstd.ZstdError,
    EOFError,
    KeyError,
    MemoryError,  # from a damaged length field
    OSError,
    OverflowError,
    RuntimeError,  # from lz4
    ValueError,
)


class StoredMessage(NamedTuple):
    topic: str
    log_time_ns: int
    data: bytes


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the content of the bag's `metadata.yaml`, or {} if it has none."""
    if not (path / METADATA_FILE).is_file():
        return {}
    try:
        metadata = dict(read_yaml(path / METADATA_FILE)["rosbag2_bagfile_information"])
        labels = metadata.get("custom_data") or {}
        metadata["custom_data"] = {str(key): str(value) for key, value in labels.items()}
        file_names = metadata.get("relative_file_paths") or []
        metadata["relative_file_paths"] = [Path(name).name for name in file_names]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FoldbotError(
            f"{path / METADATA_FILE} is not a bag's: foldbot recover rewrites it"
        ) from None
    return metadata


def list_storage_files(path: Path) -> list[Path]:
    """Return the files of the bag at `path` in recording order."""
    if not path.exists():
        raise FoldbotError(f"{path} does not exist")
    if path.is_file():
        return [path]
    if not (file_names := read_metadata(path).get("relative_file_paths")):
        if (example := next(path.glob(f"*/{METADATA_FILE}"), None)) is not None:
            raise FoldbotError(f"{path} is a directory of bags: name one, such as {example.parent}")
        raise FoldbotError(
            f"{path} has no {METADATA_FILE} that lists its files. If it is a bag that was never "
            "closed, try foldbot recover"
        )
    if missing := [name for name in file_names if not (path / name).is_file()]:
        raise FoldbotError(f"{path / missing[0]} is missing: foldbot recover saves the rest")
    return [path / name for name in file_names]


def get_split_index(file: Path) -> int:
    """Return N for a file that rosbag2 named NAME_N.SUFFIX, and 0 for any other."""
    match = re.search(r"_(\d+)\.(mcap|db3)(\.zstd)?$", file.name)
    return int(match[1]) if match else 0


def fingerprint_bag(path: Path) -> str:
    """Return a fingerprint of the bag's messages, which labels in `metadata.yaml` do not change."""
    with reading(path):
        return fingerprint_values([fingerprint_file(file) for file in list_storage_files(path)])


def read_labels(path: Path) -> dict[str, str]:
    """Return the bag's `custom_data`.

    Our labels are also in the MCAP file, which is read if it was copied without `metadata.yaml`,
    or if `ros2 bag reindex` rewrote that.
    """
    metadata = read_metadata(path.parent if path.is_file() else path)
    if path.is_file() and path.name not in metadata.get("relative_file_paths", ()):
        metadata = {}
    labels: dict[str, str] = metadata.get("custom_data", {})
    if FORMAT_LABEL in labels:
        return labels
    embedded_labels: dict[str, str] = {}
    for file in [path] if path.is_file() else sorted(path.glob("*.mcap"), key=get_split_index):
        with suppress(*_READ_ERRORS), file.open("rb") as stream:  # reported when it is opened
            reader = SeekingReader(stream, record_size_limit=file.stat().st_size)
            for record in reader.iter_metadata():
                if record.name == LABELS_RECORD:
                    embedded_labels |= record.metadata
    return embedded_labels | labels


def decompress_message(data: bytes) -> bytes | None:
    """Undo `--compression-mode message`. Return None if the compressed message is damaged."""
    if not data.startswith(_ZSTD_MAGIC):
        return data
    try:
        return zstd.decompress(data)
    except zstd.ZstdError:
        return None


def describe_channel(channel: records.Channel, schema: records.Schema | None) -> Kind:
    return Kind(
        name=schema.name if schema else "",
        definition=schema.data if schema else b"",
        hash=channel.metadata.get("topic_type_hash", ""),
        language=schema.encoding if schema else "",
        qos=channel.metadata.get("offered_qos_profiles", "[]"),
        serialization=channel.message_encoding,
    )


def read_sqlite_topics(database: sqlite3.Connection) -> dict[int, tuple[str, Kind]]:
    """Return each topic's name and type by its id. Before Iron, no definitions were stored."""
    definitions = {}
    if database.execute("PRAGMA table_info(message_definitions)").fetchall():
        query = "SELECT topic_type, encoding, encoded_message_definition FROM message_definitions"
        definitions = {name: (language, text) for name, language, text in database.execute(query)}
    cursor = database.execute("SELECT * FROM topics")
    column_names = [column[0] for column in cursor.description]
    topics = {}
    for values in cursor:
        row = dict(zip(column_names, values, strict=True))
        language, text = definitions.get(row["type"], ("", ""))
        kind = Kind(
            name=row["type"],
            definition=text.encode(),
            hash=row.get("type_description_hash", ""),
            language=language,
            qos=row.get("offered_qos_profiles", "[]"),
            serialization=row["serialization_format"],
        )
        topics[row["id"]] = (row["name"], kind)
    return topics


class _StorageFile:
    def __init__(self) -> None:
        self.kinds: dict[str, Kind] = {}  # by topic
        self.counts = Counter[str]()
        self.time_range_ns: tuple[int, ...] = ()  # the first and last log time, if indexed

    def read_messages(self, topics: Collection[str]) -> Iterator[StoredMessage]:
        raise NotImplementedError


class _McapFile(_StorageFile):
    def __init__(self, path: Path, resources: ExitStack) -> None:
        super().__init__()
        self._stream = resources.enter_context(path.open("rb"))
        size_bytes = path.stat().st_size
        self._reader = SeekingReader(self._stream, validate_crcs=True, record_size_limit=size_bytes)
        summary = self._reader.get_summary()
        self._is_indexed = bool(summary and summary.chunk_indexes and summary.channels)
        if summary and summary.channels and (statistics := summary.statistics):
            schemas, channels = summary.schemas, summary.channels
            channel_counts = statistics.channel_message_counts
            self.time_range_ns = (statistics.message_start_time, statistics.message_end_time)
        else:
            schemas, channels, channel_counts = {}, {}, Counter[int]()
            self._stream.seek(0)
            for record in StreamReader(self._stream, record_size_limit=size_bytes).records:
                match record:
                    case records.Schema():
                        schemas[record.id] = record
                    case records.Channel():
                        channels[record.id] = record
                    case records.Message():
                        channel_counts[record.channel_id] += 1
        for channel in channels.values():
            kind = describe_channel(channel, schemas.get(channel.schema_id))
            self.kinds.setdefault(channel.topic, kind)
            self.counts[channel.topic] += channel_counts.get(channel.id, 0)

    def read_messages(self, topics: Collection[str]) -> Iterator[StoredMessage]:
        if self._is_indexed:
            messages = self._reader.iter_messages(topics)
        else:  # in file order: the library would sort the whole file in memory
            self._stream.seek(0)
            messages = NonSeekingReader(self._stream).iter_messages(topics, log_time_order=False)
        for _, channel, message in messages:
            yield StoredMessage(channel.topic, message.log_time, message.data)


class _SqliteFile(_StorageFile):
    def __init__(self, path: Path, resources: ExitStack) -> None:
        super().__init__()
        connection = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)
        self._database = resources.enter_context(closing(connection))
        topics = read_sqlite_topics(self._database)
        self._topic_names = {topic_id: name for topic_id, (name, _) in topics.items()}
        self.kinds = dict(topics.values())
        query = "SELECT topic_id, count(*) FROM messages GROUP BY topic_id"
        for topic_id, count in self._database.execute(query):
            self.counts[self._topic_names[topic_id]] += count

    def read_messages(self, topics: Collection[str]) -> Iterator[StoredMessage]:
        topic_ids = [topic_id for topic_id, name in self._topic_names.items() if name in topics]
        query = (
            "SELECT topic_id, timestamp, data FROM messages "
            f"WHERE topic_id IN ({','.join('?' * len(topic_ids))}) ORDER BY timestamp"
        )
        for topic_id, log_time_ns, data in self._database.execute(query, topic_ids):
            yield StoredMessage(self._topic_names[topic_id], log_time_ns, data)


class BagStorage:
    def __init__(self, files: list[_StorageFile]) -> None:
        self._files = files
        self.kinds = {topic: kind for file in files for topic, kind in file.kinds.items()}
        self.counts = {topic: sum(file.counts[topic] for file in files) for topic in self.kinds}
        times_ns = [time_ns for file in files for time_ns in file.time_range_ns]
        self.indexed_duration_ns = max(times_ns) - min(times_ns) if times_ns else None

    def read_messages(self, topics: Collection[str]) -> Iterator[StoredMessage]:
        """Yield the messages on `topics`, file by file. A damaged compressed one has no data."""
        for file in self._files:
            for message in file.read_messages(topics):
                yield message._replace(data=decompress_message(message.data) or b"")


@contextmanager
def open_storage(path: Path) -> Iterator[BagStorage]:
    """Open a bag's directory or one storage file. Read errors in the block become FoldbotError."""
    with reading(path), ExitStack() as resources:
        try:
            yield BagStorage([_open_file(file, resources) for file in list_storage_files(path)])
        except _READ_ERRORS as error:
            raise FoldbotError(
                f"cannot read the bag {path}: {str(error) or type(error).__name__}. "
                "If it is damaged, try foldbot recover"
            ) from None


def _open_file(path: Path, resources: ExitStack) -> _StorageFile:
    if path.suffix == ".zstd":  # --compression-mode file
        expanded_path = Path(resources.enter_context(tempfile.TemporaryDirectory()), path.stem)
        with zstd.open(path) as source, expanded_path.open("wb") as target:
            shutil.copyfileobj(source, target)
        path = expanded_path
    return _SqliteFile(path, resources) if path.suffix == ".db3" else _McapFile(path, resources)
