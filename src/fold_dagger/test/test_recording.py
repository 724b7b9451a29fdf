"""Which messages reach a bag, and what the bag is, read back by rosbags and mcap."""

import errno
import itertools
import os
import re

import pytest
import yaml
from bag_tools import TICK_NS, cdr, ticks_in
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_dagger.bag_reader import Bag
from fold_dagger.bag_writer import BagWriter
from fold_dagger.message_types import recorded_kinds
from fold_dagger.recording import EVERY_TICK, Recorder
from fold_dagger.recovery import recover
from fold_dagger.shelf import Shelf, find_bags

KINDS = recorded_kinds()


def recorder_in(folder):
    reports, names = [], itertools.count()
    return Recorder(lambda: BagWriter(folder / f"bag{next(names)}", KINDS), reports.append), reports


def play(recorder, ticks, skip=()):
    for tick, topic in itertools.product(ticks, EVERY_TICK):
        if (tick, topic) not in skip:
            recorder.receive(topic, cdr(topic, tick), 0)
    recorder.poll(0)


def labels(folder):
    return yaml.safe_load((folder / "metadata.yaml").read_text())["rosbag2_bagfile_information"][
        "custom_data"
    ]


@given(st.randoms(use_true_random=False))
def test_the_bag_holds_just_the_attempt_in_whatever_order_topics_arrive(tmp_path_factory, random):
    folder = tmp_path_factory.mktemp("bags")
    recorder, reports = recorder_in(folder)
    # The robot publishes throughout. The attempt is ticks 3 to 7.
    queues = [
        [lambda t=t, name=name: recorder.receive(name, cdr(name, t), 0) for t in ticks]
        for name, ticks in zip(EVERY_TICK, [range(11)] * 4 + [range(3, 8)], strict=True)
    ]
    queues.append(
        [
            lambda: recorder.start(3 * TICK_NS, {}),
            lambda: recorder.end(7 * TICK_NS, 5, {"ending": "folded"}, 0),
        ]
    )
    while queues := [queue for queue in queues if queue]:
        random.choice(queues).pop(0)()
        recorder.poll(0)
    assert reports == [(str(folder / "bag0"), 0, "")]
    assert labels(folder / "bag0")["ending"] == "folded"
    rows = list(map(ticks_in, Bag(folder / "bag0").ticks()))
    assert rows == [{tick} for tick in range(3, 8)]


def test_a_lost_frame_is_waited_for_and_then_reported(tmp_path):
    recorder, reports = recorder_in(tmp_path)
    recorder.start(0, {})
    play(recorder, range(1, 5), skip=[(2, topics.IMAGES[1])])
    recorder.end(4 * TICK_NS, 4, {}, 0)
    recorder.poll(1)
    assert not reports
    recorder.poll(3)
    assert reports[0].lost_messages == 1


def test_memory_is_bounded_while_a_camera_is_dead(tmp_path):
    recorder, _ = recorder_in(tmp_path)
    recorder.start(0, {})
    play(recorder, range(1, 5))

    for tick in range(5, 250):
        recorder.receive(topics.IMAGES[0], cdr(topics.IMAGES[0], tick), tick / 30)
        recorder.poll(tick / 30)

    assert len(recorder._waiting) <= 2 * 30 + 1


def test_a_lockstep_tick_waits_for_a_slow_policy(tmp_path):
    recorder, reports = recorder_in(tmp_path)
    recorder.start(0, {})
    play(recorder, [1], skip=[(1, topics.JOINT_COMMANDS)])

    recorder.poll(600)
    recorder.receive(topics.JOINT_COMMANDS, cdr(topics.JOINT_COMMANDS, 1), 600)
    recorder.end(TICK_NS, 1, {}, 600)
    recorder.poll(600)

    assert reports == [(str(tmp_path / "bag0"), 0, "")]


def test_after_the_clock_went_back_a_bag_still_ends_with_its_attempt(tmp_path):
    recorder, reports = recorder_in(tmp_path)
    for first in (100, 1):
        recorder.start(first * TICK_NS, {})
        play(recorder, range(first, first + 3), skip=[(first + 2, topics.JOINT_COMMANDS)])
        recorder.end((first + 1) * TICK_NS, 2, {}, 0)
        recorder.poll(0)
    assert [Bag(tmp_path / f"bag{n}").counts["/joint_states"] for n in (0, 1)] == [2, 2]
    assert [each.lost_messages for each in reports] == [0, 0]


def test_closing_early_leaves_a_whole_bag_marked_interrupted(tmp_path):
    recorder, _ = recorder_in(tmp_path)
    recorder.start(0, {"seed": "3"})
    play(recorder, range(1, 5))
    recorder.close()
    assert len(list(Bag(tmp_path / "bag0").ticks())) == 4
    assert labels(tmp_path / "bag0") == {
        "foldbot_format": "1",
        "units": "radians",
        "ending": "interrupted",
        "seed": "3",
    }


@pytest.fixture
def killed(tmp_path):
    """A bag of 40 ticks that was flushed after each and never closed."""
    recorder, _ = recorder_in(tmp_path)
    recorder.start(0, {"garment_type": "top_long", "rate_hz": "30"})
    for tick in range(1, 41):
        play(recorder, [tick])
    recorder._take.bag.abandon()
    return tmp_path / "bag0"


def test_a_killed_recording_is_recovered_whole_with_an_index_and_its_labels(killed):
    before = (killed / "bag0_0.mcap").read_bytes()
    with pytest.raises(FoldbotError, match="foldbot recover"):
        find_bags(killed)
    recovery = recover(killed)
    assert "whatever came after 1.30 s; the attempt's outcome." in str(recovery)
    assert list(map(ticks_in, Bag(recovery.bag).ticks())) == [{tick} for tick in range(1, 41)]
    assert labels(recovery.bag)["garment_type"] == "top_long"
    with next(recovery.bag.glob("*.mcap")).open("rb") as file:
        assert make_reader(file).get_summary().chunk_indexes
    assert (killed / "bag0_0.mcap").read_bytes() == before
    assert find_bags(killed.parent) == [recovery.bag]
    with pytest.raises(FoldbotError, match="there already"):
        recover(killed)


@pytest.mark.parametrize("damage", ["cut", "zeros", "hole", "reindexed"])
def test_recovery_keeps_all_that_is_readable_and_says_what_is_not(killed, damage):
    path = killed / "bag0_0.mcap"
    data = path.read_bytes()
    chunk = [each.start() for each in re.finditer(b"zstd", data)][20]
    path.write_bytes(
        {
            "cut": data[: chunk + 40],
            "zeros": data[: chunk + 40] + bytes(5000),
            "hole": data[: chunk + 40] + bytes(20) + data[chunk + 60 :],
            "reindexed": data[: chunk + 40],
        }[damage]
    )
    if damage == "reindexed":  # `ros2 bag reindex` writes this file, and leaves the MCAP broken
        information = {
            "version": 9,
            "storage_identifier": "mcap",
            "relative_file_paths": [path.name],
        }
        (killed / "metadata.yaml").write_text(
            yaml.safe_dump({"rosbag2_bagfile_information": information})
        )
        with pytest.raises(FoldbotError, match="foldbot recover"):
            Bag(killed)
    recovery = recover(killed)
    assert recovery.messages == len(EVERY_TICK) * (39 if damage == "hole" else 20)
    assert "bytes could not be read" in str(recovery)
    assert all(len(ticks_in(tick)) == 1 for tick in Bag(recovery.bag).ticks())


def test_a_file_with_nothing_in_it_is_not_called_recovered(killed):
    (killed / "bag0_0.mcap").write_bytes(b"")
    with pytest.raises(FoldbotError, match="nothing to recover"):
        recover(killed)
    assert list(killed.parent.iterdir()) == [killed]


def test_a_discard_hides_a_bag_from_training_and_can_be_undone(killed):
    shelf, bag = Shelf(), recover(killed).bag
    shelf.kept.append(bag)
    shelf.discard()
    assert find_bags(bag.parent) == []
    with pytest.raises(FoldbotError, match="no saved attempt"):
        shelf.discard()
    shelf.undo()
    assert find_bags(bag.parent) == shelf.kept == [bag]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_reported_and_never_taken_for_a_saved_bag(tmp_path):
    bag, reports = BagWriter(tmp_path / "bag", KINDS), []
    with open("/dev/full", "wb") as full:
        os.dup2(full.fileno(), bag._file.fileno())
    recorder = Recorder(lambda: bag, reports.append)
    recorder.start(0, {})
    play(recorder, range(1, 5))
    assert os.strerror(errno.ENOSPC) in reports[0].error
    assert not (tmp_path / "bag/metadata.yaml").exists()
