"""`recover` on every storage, compression and split: its copy is readable and its report true."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import yaml
from bag_tools import cdr, image, plain, record, station_episode, ticks_in
from mcap.reader import make_reader
from rosbags.rosbag2 import CompressionMode, Reader, StoragePlugin

from fold_core.errors import FoldbotError
from fold_dagger.bag_episodes import write_episode
from fold_dagger.bag_reader import Bag
from fold_dagger.bag_writer import BagWriter
from fold_dagger.message_types import recorded_kinds
from fold_dagger.recording import EVERY_TICK
from fold_dagger.recovery import recover
from fold_dagger.shelf import find_bags

FORMATS = [
    (StoragePlugin.MCAP, None),
    (StoragePlugin.MCAP, CompressionMode.FILE),
    (StoragePlugin.MCAP, CompressionMode.MESSAGE),
    (StoragePlugin.SQLITE3, None),
    (StoragePlugin.SQLITE3, CompressionMode.FILE),
    (StoragePlugin.SQLITE3, CompressionMode.MESSAGE),
]


def record_split_bag(path, storage=StoragePlugin.MCAP, compression=None):
    """Write 11 splits of two ticks, so that name order differs from recording order."""
    path.mkdir()
    file_names = []
    for index in range(11):
        rows = plain([2 * index, 2 * index + 1])
        split = record(path.parent / f"{path.name}_{index}", rows, storage, compression)
        metadata = yaml.safe_load((split / "metadata.yaml").read_text())
        information = metadata["rosbag2_bagfile_information"]
        [file_name] = information["relative_file_paths"]
        (split / file_name).rename(path / file_name)
        shutil.rmtree(split)
        file_names.append(file_name)
    information |= {"relative_file_paths": file_names, "message_count": 110}
    (path / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return [path / name for name in file_names]


def count_messages_with_rosbags(path):
    with Reader(path) as reader:
        return sum(1 for _ in reader.messages())


@pytest.mark.parametrize(("storage", "compression"), FORMATS)
def test_split_bag_without_metadata_is_recovered_whole(tmp_path, storage, compression):
    record_split_bag(tmp_path / "bag", storage, compression)
    (tmp_path / "bag/metadata.yaml").unlink()

    recovery = recover(tmp_path / "bag")

    assert recovery.losses == []
    assert list(map(ticks_in, Bag(recovery.bag).ticks())) == [{tick} for tick in range(22)]
    assert count_messages_with_rosbags(recovery.bag) == recovery.messages == 110
    assert find_bags(tmp_path) == [recovery.bag]


@pytest.mark.parametrize(("storage", "compression"), FORMATS)
def test_intact_original_is_not_hidden_by_its_copy(tmp_path, storage, compression):
    path = record(tmp_path / "bag", plain(range(4)), storage, compression)

    recovery = recover(path)

    assert "The original is intact" in str(recovery)
    assert find_bags(tmp_path) == [path]


def test_intact_bare_file_is_not_hidden_by_its_copy(tmp_path):
    record(tmp_path / "bag", plain(range(4)), StoragePlugin.SQLITE3)
    path = (tmp_path / "bag/bag.db3").rename(tmp_path / "run.db3")
    shutil.rmtree(tmp_path / "bag")

    assert recover(path).messages == 20
    assert find_bags(tmp_path) == [path]


def test_unrelated_directory_with_the_copys_name_hides_nothing(tmp_path):
    write_episode(station_episode(3), tmp_path / "bag")
    (tmp_path / "bag_recovered").mkdir()

    assert find_bags(tmp_path) == [tmp_path / "bag"]


@pytest.mark.parametrize(
    ("has_metadata", "expected_loss"),
    [(True, "the missing file bag_4.mcap"), (False, "the missing splits from number 4 to 4")],
)
def test_missing_split_is_reported(tmp_path, has_metadata, expected_loss):
    record_split_bag(tmp_path / "bag")[4].unlink()
    if not has_metadata:
        (tmp_path / "bag/metadata.yaml").unlink()

    recovery = recover(tmp_path / "bag")

    assert recovery.messages == 100
    assert expected_loss in recovery.losses


@pytest.mark.parametrize(("storage", "compression"), FORMATS)
def test_truncated_middle_split_is_named_and_later_splits_are_kept(tmp_path, storage, compression):
    file = record_split_bag(tmp_path / "bag", storage, compression)[4]
    file.write_bytes(file.read_bytes()[:200])

    recovery = recover(tmp_path / "bag")

    assert recovery.losses == [f"all of {file.name}", "in all, 10 of the 110 messages recorded"]
    assert recovery.duration_s == pytest.approx(1.05)
    assert find_bags(tmp_path) == [recovery.bag]


@pytest.mark.parametrize("compression", [None, CompressionMode.FILE])
def test_truncated_sqlite_file_keeps_its_first_messages(tmp_path, compression):
    frames = np.random.default_rng(0).integers(0, 255, (100, 48, 64, 3), np.uint8)
    rows = [(t, "/camera", "sensor_msgs/msg/Image", image(frame)) for t, frame in enumerate(frames)]
    [file] = record(tmp_path / "bag", rows, StoragePlugin.SQLITE3, compression).glob("bag.db3*")
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])

    recovery = recover(tmp_path / "bag")

    assert 40 < recovery.messages < 67
    assert f"in all, {100 - recovery.messages} of the 100 messages recorded" in recovery.losses


def test_sqlite_write_ahead_log_is_replayed_without_changing_the_original(tmp_path):
    live = record(tmp_path / "live", plain(range(4)), StoragePlugin.SQLITE3)
    with closing(sqlite3.connect(live / "live.db3", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(
            "INSERT INTO messages(topic_id, timestamp, data) "
            "SELECT topic_id, timestamp + 200000000, data FROM messages"
        )
        killed = shutil.copytree(live, tmp_path / "killed", ignore=lambda *_: ["metadata.yaml"])
    contents = {file: file.read_bytes() for file in killed.iterdir()}

    assert recover(killed).messages == 40
    assert {file: file.read_bytes() for file in killed.iterdir()} == contents


@pytest.mark.parametrize("field_offset", [1, 6, 80], ids=["length", "huge_length", "content"])
def test_damaged_first_chunk_of_a_closed_bag_costs_only_that_chunk(tmp_path, field_offset):
    writer = BagWriter(tmp_path / "bag", recorded_kinds())
    for tick in range(10):
        for name in EVERY_TICK:
            writer.write(f"/{name}", tick, cdr(name, tick))
        writer.flush()
    writer.close()
    with (tmp_path / "bag/bag_0.mcap").open("r+b") as file:
        file.seek(
            make_reader(file).get_summary().chunk_indexes[0].chunk_start_offset + field_offset
        )
        file.write(b"\xff\xff\xff")

    recovery = recover(tmp_path / "bag")

    assert recovery.messages == 45
    assert recovery.losses[0] == "1 damaged chunks of messages"


def test_copy_that_does_not_read_back_is_not_kept(tmp_path, monkeypatch):
    path = record(tmp_path / "bag", plain(range(4)))
    write = BagWriter.write
    monkeypatch.setattr(
        BagWriter, "write", lambda self, topic, time_ns, data: write(self, topic, time_ns, data[1:])
    )

    with pytest.raises(FoldbotError, match="does not read back"):
        recover(path)

    assert list(tmp_path.iterdir()) == [path]
