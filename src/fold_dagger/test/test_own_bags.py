"""What is read from the topics and labels that only foldbot's bags have."""

from dataclasses import replace

import numpy as np
import pytest
from bag_tools import TICK_NS, cdr, message, station_episode

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.name_map import NameMap
from fold_dagger.bag_episodes import read_episode, write_episode
from fold_dagger.bag_reader import Bag
from fold_dagger.bag_writer import OUR_LABELS, BagWriter
from fold_dagger.message_types import RECORDED, recorded_kinds
from fold_dagger.recording import EVERY_TICK


def record_attempt(path, topic, fields_by_tick, **labels):
    """Record ticks 1 to 6, with a message on `topic` at each tick in `fields_by_tick`."""
    writer = BagWriter(path, recorded_kinds())
    writer.label(OUR_LABELS | {"rate_hz": "30"} | labels)
    for tick in range(1, 7):
        for name in EVERY_TICK:
            writer.write(f"/{name}", tick * TICK_NS, cdr(name, tick))
        if tick in fields_by_tick:
            data = message(RECORDED[topic], tick * TICK_NS, **fields_by_tick[tick])
            writer.write(f"/{topic}", tick * TICK_NS, data)
    writer.close()
    return read_episode(path, NameMap())


@pytest.mark.parametrize(("completion", "expected_type"), [(0.5, "top_long"), (np.nan, None)])
def test_garment_vote_counts_only_from_a_policy_with_heads(tmp_path, completion, expected_type):
    prediction = {"garment_type": "top_long", "success": np.nan, "completion": completion}

    episode = record_attempt(
        tmp_path / "bag", topics.PREDICTION, {1: prediction}, voted_type="top_long"
    )

    assert episode.outcome.garment_type == expected_type
    assert episode.notes.labels.get("voted_type") == expected_type


def test_refused_and_unanswered_commands_are_held(tmp_path):
    statuses = {tick: {"accepted": tick != 3, "reason": ""} for tick in (1, 2, 3, 4, 6)}

    episode = record_attempt(tmp_path / "bag", topics.COMMAND_STATUS, statuses)

    assert episode.held.tolist() == [False, False, True, False, True, False]


@pytest.mark.parametrize("pinching", [np.arange(12).reshape(6, 2) % 3 == 0, None])
def test_pinching_survives_a_bag(tmp_path, pinching):
    episode = station_episode(6)
    outcome = episode.outcome.model_copy(update={"thresholds_m": [0.1]})
    episode = replace(episode, outcome=outcome, keypoints_m=np.zeros((6, 6, 3)), pinching=pinching)
    write_episode(episode, tmp_path / "bag")

    np.testing.assert_array_equal(read_episode(tmp_path / "bag", NameMap()).pinching, pinching)


def test_bare_mcap_file_keeps_its_labels(tmp_path):
    write_episode(station_episode(6, success=False), tmp_path / "bag")
    (tmp_path / "bag/bag_0.mcap").rename(tmp_path / "copy.mcap")

    episode = read_episode(tmp_path / "copy.mcap", NameMap())

    assert episode.outcome.success is False
    assert episode.outcome.garment_type == "top_short"


def test_directory_of_bags_is_not_called_damaged(tmp_path):
    write_episode(station_episode(6), tmp_path / "first")

    with pytest.raises(FoldbotError, match=r"is a directory of bags: name one, such as .*first$"):
        Bag(tmp_path)
