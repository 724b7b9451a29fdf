"""Writes a standard rosbag2 bag (MCAP, metadata version 9) from messages that are already CDR."""

import os
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import yaml
from mcap.writer import Writer

from fold_core.files import replacing
from fold_dagger.message_types import Kind

FORMAT_LABEL, FORMAT_VERSION = "foldbot_format", "1"
OUR_LABELS = {FORMAT_LABEL: FORMAT_VERSION, "units": "radians"}
LABELS_RECORD = "foldbot"


def _parse_qos(text: str) -> object:
    """A recovered bag's topics carry whatever their recorder stored."""
    try:
        return yaml.safe_load(text) or []
    except yaml.YAMLError:
        return []


class BagWriter:
    """rosbags has a writer too, but it cannot be flushed, so a kill would lose the whole bag."""

    def __init__(self, folder: Path, kinds: Mapping[str, Kind]) -> None:
        """`kinds` is by topic."""
        folder.mkdir(parents=True)
        self.folder, self.counts = folder, Counter[str]()
        self._kinds: dict[str, Kind] = {}
        self._channels: dict[str, int] = {}
        self._labels: dict[str, str] = {}
        self._stamps_ns: tuple[int, ...] = ()  # the earliest and the latest
        self._file = (folder / f"{folder.name}_0.mcap").open("xb")
        self._disk = ThreadPoolExecutor(1)
        self._syncing: Future[None] = self._disk.submit(lambda: None)
        self._mcap = Writer(self._file)
        self._mcap.start(profile="ros2")
        for topic, kind in kinds.items():
            self.add_topic(topic, kind)

    def add_topic(self, topic: str, kind: Kind) -> None:
        if topic not in self._kinds:
            schema = 0  # MCAP's id for a channel without one
            if kind.name:
                schema = self._mcap.register_schema(kind.name, kind.language, kind.definition)
            notes = {"offered_qos_profiles": kind.qos, "topic_type_hash": kind.hash}
            self._kinds[topic] = kind
            self._channels[topic] = self._mcap.register_channel(
                topic, kind.serialization, schema, notes
            )

    def label(self, labels: Mapping[str, str]) -> None:
        """They go into the MCAP file at once, so that they outlive a kill."""
        self._labels |= labels
        self._mcap.add_metadata(LABELS_RECORD, dict(labels))

    def write(self, topic: str, stamp_ns: int, cdr: bytes) -> None:
        self._mcap.add_message(self._channels[topic], stamp_ns, cdr, stamp_ns, self.counts[topic])
        self.counts[topic] += 1
        stamps_ns = (*self._stamps_ns, stamp_ns)
        self._stamps_ns = (min(stamps_ns), max(stamps_ns))

    def flush(self) -> None:
        """What was written now survives a kill and, as soon as the disk has it, a power cut."""
        self._mcap.flush()
        if self._syncing.done():
            self._syncing.result()  # a disk may report that it is full only here
            self._syncing = self._disk.submit(os.fdatasync, self._file.fileno())

    def close(self) -> None:
        """Index the bag and write `metadata.yaml`. If this returns, the bag is whole on disk."""
        with self._file:
            self._disk.shutdown()
            self._syncing.result()
            self._mcap.finish()
            self._file.flush()
            os.fsync(self._file.fileno())
        with replacing(self.folder / "metadata.yaml") as draft:
            draft.write_text(yaml.safe_dump({"rosbag2_bagfile_information": self._information()}))

    def abandon(self) -> None:
        """Let go of the file after a failed write, leaving what reached the disk."""
        self._disk.shutdown()
        with suppress(OSError):
            self._file.close()

    def _information(self) -> dict[str, object]:
        name, (first_ns, last_ns) = Path(self._file.name).name, self._stamps_ns or (0, 0)

        def span() -> dict[str, object]:  # built twice, or PyYAML would write an alias
            return {
                "starting_time": {"nanoseconds_since_epoch": first_ns},
                "duration": {"nanoseconds": last_ns - first_ns},
                "message_count": self.counts.total(),
            }

        topics = [
            {
                "topic_metadata": {
                    "name": topic,
                    "type": kind.name,
                    "serialization_format": kind.serialization,
                    "offered_qos_profiles": _parse_qos(kind.qos),
                    "type_description_hash": kind.hash,
                },
                "message_count": self.counts[topic],
            }
            for topic, kind in self._kinds.items()
        ]
        return {
            "version": 9,
            "storage_identifier": "mcap",
            **span(),
            "topics_with_message_count": topics,
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [name],
            "files": [{"path": name, **span()}],
            "custom_data": self._labels,
            "ros_distro": "jazzy",
        }
