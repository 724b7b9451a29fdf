"""A repeated `convert` follows what happened to its source."""

import json
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from bag_tools import station_episode
from format_fixtures import extract_format_fixtures
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from fold_core.errors import FoldbotError
from fold_core.name_map import MAPPING_FILE, NameMap
from fold_dagger.bag_episodes import write_episode
from fold_dagger.recovery import recover
from fold_trainer import convert as convert_module
from fold_trainer.dataset import Dataset
from fold_trainer.dataset_writer import DatasetWriter
from fold_trainer.episode_encoder import EncodedEpisode
from fold_trainer.recordings import open_episodes

pytestmark = pytest.mark.usefixtures("_run_jobs_in_process")


@pytest.fixture
def _run_jobs_in_process(monkeypatch):
    monkeypatch.setattr(
        convert_module, "in_order", lambda work, jobs, _: (work(job) for job in jobs)
    )


def convert(source, target):
    return convert_module.convert(source, target, NameMap(), 1)


def make_episode(length):
    """The length identifies it, and is also in its pixels."""
    episode = station_episode(length, seed=length)
    return replace(episode, frames=[[np.full((24, 32, 3), 20 * length, np.uint8)] * 3] * length)


def read_lengths(path):
    episodes = open_episodes(path, NameMap())
    for episode in episodes:
        assert np.mean(list(episode.frames)) == pytest.approx(20 * len(episode), abs=3)
    return list(map(len, episodes))


@pytest.fixture
def bags(tmp_path):
    for name, length in {"a": 3, "b": 4, "c": 5}.items():
        write_episode(make_episode(length), tmp_path / "bags" / name)
    return tmp_path / "bags"


@pytest.fixture
def dataset(bags, tmp_path):
    convert(bags, tmp_path / "dataset")
    return tmp_path / "dataset"


def discard(bag):
    (bag.parent / "discarded").mkdir(exist_ok=True)
    bag.rename(bag.parent / "discarded" / bag.name)


def test_unchanged_source_converts_nothing(bags, dataset):
    assert convert(bags, dataset) == f"Converted 0 bags. {dataset} holds 3 episodes"


def test_discarded_bag_leaves_the_dataset_and_lerobot_reads_the_rest(bags, dataset):
    discard(bags / "a")

    assert "Converted 0 bags. Removed 1 episodes" in convert(bags, dataset)

    assert read_lengths(dataset) == [4, 5]
    theirs = LeRobotDataset("local/dataset", dataset, video_backend="pyav")
    assert [int(theirs[index]["episode_index"]) for index in range(9)] == [0] * 4 + [1] * 5
    assert json.loads((dataset / "meta/stats.json").read_text())["action"]["count"] == [9]


def test_discarding_every_converted_bag_leaves_only_the_new_one(bags, dataset):
    for name in "abc":
        discard(bags / name)
    write_episode(make_episode(6), bags / "d")

    convert(bags, dataset)

    assert read_lengths(dataset) == [6]
    assert len(list(dataset.rglob("*.mp4"))) == 3


def test_relabelled_bag_is_updated_at_its_index(bags, dataset):
    metadata = yaml.safe_load((bags / "b/metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"]["custom_data"]["success"] = "false"
    (bags / "b/metadata.yaml").write_text(yaml.safe_dump(metadata))

    assert "Converted 1 bags" in convert(bags, dataset)

    assert [episode.outcome.success for episode in Dataset(dataset)] == [True, False, True]


def test_mapping_file_at_the_top_of_the_source_applies_to_nested_bags(tmp_path):
    episode = make_episode(3)
    outcome = episode.outcome.model_copy(update={"garment_type": None})
    write_episode(replace(episode, outcome=outcome), tmp_path / "bags/monday/a")
    convert(tmp_path / "bags", tmp_path / "dataset")
    (tmp_path / "bags" / MAPPING_FILE).write_text("garment_type: pant_long")

    convert(tmp_path / "bags", tmp_path / "dataset")

    assert Dataset(tmp_path / "dataset")[0].garment_type == "pant_long"
    assert open_episodes(tmp_path / "bags", NameMap())[0].garment_type == "pant_long"


def measure_peak_bytes(directory, tick_count):
    noise = np.random.default_rng(0).integers(0, 255, (tick_count, 3, 96, 128, 3), np.uint8)
    episode = replace(station_episode(tick_count), frames=noise)
    write_episode(episode, directory / "bag")
    tracemalloc.start()
    try:
        convert(directory / "bag", directory / "dataset")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("dataset")  # so that the first measurement includes no imports
def test_memory_does_not_grow_with_the_encoded_video(tmp_path):
    short_bytes = measure_peak_bytes(tmp_path / "short", 30)
    long_bytes = measure_peak_bytes(tmp_path / "long", 120)

    video_bytes = sum(file.stat().st_size for file in (tmp_path / "long").rglob("*.mp4"))
    assert long_bytes - short_bytes < video_bytes / 4


def test_moved_bag_is_neither_encoded_nor_added_again(bags, dataset):
    (bags / "monday").mkdir()
    (bags / "a").rename(bags / "monday/renamed")

    assert "Converted 0 bags" in convert(bags, dataset)

    assert read_lengths(dataset) == [3, 4, 5]
    assert Dataset(dataset)[0].notes.labels["converted_from"] == "monday/renamed"


def test_overwritten_bag_replaces_its_episode(bags, dataset):
    shutil.rmtree(bags / "b")
    write_episode(make_episode(7), bags / "b")

    convert(bags, dataset)

    assert read_lengths(dataset) == [3, 7, 5]


def test_recovered_copy_replaces_the_episode_of_its_damaged_original(bags, dataset):
    (bags / "b/b_0.mcap").write_bytes((bags / "b/b_0.mcap").read_bytes()[:-40])
    recover(bags / "b")

    convert(bags, dataset)

    assert read_lengths(dataset) == [3, 4, 5]


def test_deleted_bags_episode_is_kept_through_a_rebuild(bags, dataset):
    shutil.rmtree(bags / "c")
    discard(bags / "a")

    assert "Kept 1 episodes whose bags are gone" in convert(bags, dataset)

    assert read_lengths(dataset) == [4, 5]


def test_moved_source_is_followed_and_an_unrelated_one_refused(bags, dataset, tmp_path):
    write_episode(make_episode(6), tmp_path / "unrelated/a")

    assert "Converted 0 bags" in convert(bags.rename(tmp_path / "moved"), dataset)
    with pytest.raises(FoldbotError, match=r"was made with source = .*moved"):
        convert(tmp_path / "unrelated", dataset)


@pytest.mark.parametrize("interrupted_name", ["data", "videos", "episodes", "info.json"])
def test_rebuild_that_is_interrupted_loses_nothing(bags, dataset, monkeypatch, interrupted_name):
    shutil.rmtree(bags / "c")
    discard(bags / "a")
    replace_path = Path.replace

    def replace_or_interrupt(path, target):
        if ".rebuild.complete" in path.parts and path.name == interrupted_name:
            raise KeyboardInterrupt
        return replace_path(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            convert(bags, dataset)
    convert(bags, dataset)

    assert read_lengths(dataset) == [4, 5]


@pytest.mark.parametrize(("new_name", "expected_count"), [("renamed", 1), ("discarded/old", 0)])
def test_released_dataset_follows_its_bag(tmp_path, new_name, expected_count):
    root = extract_format_fixtures(tmp_path)
    provenance = json.loads((root / "dataset/meta/foldbot.json").read_text())
    provenance["recipe"]["source"] = str(root / "bags")
    (root / "dataset/meta/foldbot.json").write_text(json.dumps(provenance))
    [released] = open_episodes(root / "bags", NameMap())
    frames = list(released.frames)
    write_episode(
        replace(released, frames=frames, joints_rad=0 * released.joints_rad), root / "bags/z"
    )
    (root / "bags/discarded").mkdir()
    (root / "bags/episode").rename(root / "bags" / new_name)

    convert(root / "bags", root / "dataset")

    assert len(Dataset(root / "dataset")) == expected_count + 1


def test_dataset_replaced_at_its_path_replaces_its_bags(dataset, tmp_path):
    convert(dataset, tmp_path / "back")
    shutil.rmtree(dataset)
    writer = DatasetWriter(dataset, {})
    for length in (6, 7):
        writer.append(EncodedEpisode.encode(make_episode(length)))

    assert "Moved 3 outdated bags" in convert(dataset, tmp_path / "back")

    assert read_lengths(tmp_path / "back") == [6, 7]
    assert read_lengths(tmp_path / "back/discarded") == [3, 4, 5]


def test_moved_dataset_converts_nothing(dataset, tmp_path):
    convert(dataset, tmp_path / "back")

    assert "Converted 0 episodes" in convert(dataset.rename(tmp_path / "moved"), tmp_path / "back")


def test_bags_from_another_source_are_never_replaced(dataset, tmp_path):
    write_episode(make_episode(6), tmp_path / "back/episode_000001")

    with pytest.raises(FoldbotError, match="holds something else"):
        convert(dataset, tmp_path / "back")
