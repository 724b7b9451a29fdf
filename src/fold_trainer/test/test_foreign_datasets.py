"""Datasets that LeRobot wrote or edited, and ours as LeRobot reads them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bag_tools import station_episode
from format_fixtures import extract_format_fixtures
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from fold_core.episode import Notes
from fold_core.errors import FoldbotError
from fold_core.lerobot_features import ACTION, SIM_VIDEO_KEYS, STATE, VIDEO_KEYS
from fold_core.name_map import MAPPING_FILE, NameMap
from fold_core.robot import ARM_JOINTS, JOINTS
from fold_trainer.dataset import Dataset, Provenance
from fold_trainer.dataset_writer import DatasetWriter
from fold_trainer.episode_encoder import EncodedEpisode
from fold_trainer.video import write_video

POSE_RAD = np.arange(12, dtype=np.float32) / 10
RADIANS = NameMap(units="radians")
TOP_VIDEO = f"videos/{SIM_VIDEO_KEYS[0]}"


def write_with_lerobot(root, camera_keys, dtype):
    """Three episodes of four rows in shared files. Pixels are 60 * episode + 10 * row."""
    vector = {"dtype": "float32", "shape": (12,), "names": list(JOINTS)}
    camera = {"dtype": dtype, "shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    features = {STATE: vector, ACTION: vector} | dict.fromkeys(camera_keys, camera)
    dataset = LeRobotDataset.create("local/x", 20, features, root=root, use_videos=dtype == "video")
    for episode in range(3):
        for row in range(4):
            pixels = np.full((64, 64, 3), 60 * episode + 10 * row, np.uint8)
            pixels[..., 2] = 0
            frame = dict.fromkeys(camera_keys, pixels) | {STATE: POSE_RAD, ACTION: POSE_RAD + 0.1}
            dataset.add_frame(frame | {"task": "fold"})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lerobot")
    write_with_lerobot(directory / "sim", SIM_VIDEO_KEYS, "video")
    write_with_lerobot(directory / "images", VIDEO_KEYS, "image")
    return directory


@pytest.fixture
def sim(originals, tmp_path):
    return shutil.copytree(originals / "sim", tmp_path / "sim")


@pytest.fixture
def images(originals, tmp_path):
    return shutil.copytree(originals / "images", tmp_path / "images")


def set_names(root, state_names, action_names):
    info = json.loads((root / "meta/info.json").read_text())
    info["features"][STATE]["names"] = state_names
    info["features"][ACTION]["names"] = action_names
    (root / "meta/info.json").write_text(json.dumps(info))


def set_column(path, name, values):
    table = pq.read_table(path)
    index = table.column_names.index(name)
    pq.write_table(table.set_column(index, name, pa.array(values, table[name].type)), path)


def set_episode_column(root, name, values):
    set_column(root / "meta/episodes/chunk-000/file-000.parquet", name, values)


def write_ours(root, episodes):
    writer = DatasetWriter(root, {})
    for episode in episodes:
        writer.append(EncodedEpisode.encode(episode))
    writer.write_stats()
    return LeRobotDataset("local/ours", root, video_backend="pyav")


def test_image_columns_give_the_exact_frames(images):
    frames = Dataset(images, RADIANS)[1].frames

    assert [cameras[0][0, 0].tolist() for cameras in frames] == [
        [level, level, 0] for level in (60, 70, 80, 90)
    ]
    assert [cameras[2].max() for cameras in frames.at([1, 3])] == [70, 90]


RIGHT_FIRST = [*JOINTS[6:], *JOINTS[:6]]


@pytest.mark.parametrize(
    "names",
    [
        [f"{joint}.pos" for joint in RIGHT_FIRST],
        [RIGHT_FIRST],
        {"motors": RIGHT_FIRST},
        {"right": RIGHT_FIRST[:6], "left": RIGHT_FIRST[6:]},
        {"right_arm": ARM_JOINTS, "left_arm": ARM_JOINTS},
        {joint: RIGHT_FIRST.index(joint) for joint in JOINTS},
    ],
    ids=["list", "nested", "motors", "groups", "side_by_group", "indices"],
)
def test_every_layout_of_names_gives_the_joint_order(sim, names):
    set_names(sim, names, None)

    episode = Dataset(sim)[0]

    np.testing.assert_allclose(episode.joints_rad[0], np.roll(POSE_RAD, 6))
    np.testing.assert_allclose(episode.actions_rad[0], np.roll(POSE_RAD + 0.1, 6))


def test_unnamed_joints_need_an_order(sim):
    set_names(sim, None, ["action"])
    mapping = NameMap(
        states={"topic": STATE, "order": RIGHT_FIRST}, commands={"topic": ACTION, "order": JOINTS}
    )

    with pytest.raises(FoldbotError, match="does not name the 12 values"):
        Dataset(sim)[0]
    np.testing.assert_allclose(Dataset(sim, mapping)[0].joints_rad[0], np.roll(POSE_RAD, 6))


def test_known_layout_overrides_a_mapping_meant_for_another_source(sim):
    mapping = NameMap(units="degrees", cameras={"top": "front"})

    np.testing.assert_array_equal(Dataset(sim, mapping)[0].joints_rad[0], POSE_RAD)


def test_mapping_file_in_a_dataset_replaces_the_commands_mapping(images):
    with pytest.raises(FoldbotError, match="so they are radians"):
        Dataset(images, NameMap(units="degrees"))[0]

    (images / MAPPING_FILE).write_text("units: radians")

    episode = Dataset(images, NameMap(units="degrees"))[0]
    np.testing.assert_array_equal(episode.joints_rad[0], POSE_RAD)


def test_garment_labels_follow_their_episode_keys(sim):
    garments = {"Pant_Short_Seen_0": {"1": {}}, "Top_Long_Seen_0": {"2": {}, "0": {}}}
    (sim / "meta/garment_info.json").write_text(json.dumps(garments))

    types = [episode.garment_type for episode in Dataset(sim)]

    assert types == ["top_long", "pant_short", "top_long"]


def test_garment_labels_with_a_repeated_key_are_refused(sim):
    garments = {"Pant_Short_Seen_0": {"1": {}}, "Top_Long_Seen_0": {"0": {}, "1": {}}}
    (sim / "meta/garment_info.json").write_text(json.dumps(garments))

    with pytest.raises(FoldbotError, match="no garment for episode 2"):
        Dataset(sim)


@pytest.mark.parametrize("file_index", [1, 7], ids=["other_episodes", "missing"])
def test_episode_is_found_when_its_data_file_number_is_wrong(sim, file_index):
    table = pq.read_table(sim / "data/chunk-000/file-000.parquet")
    pq.write_table(table[:8], sim / "data/chunk-000/file-000.parquet")
    pq.write_table(table[8:], sim / "data/chunk-000/file-001.parquet")
    set_episode_column(sim, "data/file_index", [0, file_index, 0])

    assert list(map(len, Dataset(sim))) == [4, 4, 4]


def test_clip_shorter_than_its_episode_is_refused(sim):
    set_episode_column(sim, f"{TOP_VIDEO}/to_timestamp", [0.15, 0.4, 0.6])

    with pytest.raises(FoldbotError, match=r"episode 0 .* has 4 rows but 3 frames"):
        Dataset(sim)[0]


def test_video_shorter_than_its_metadata_is_refused_before_decoding(sim):
    with (sim / TOP_VIDEO / "chunk-000/file-000.mp4").open("wb") as file:
        write_video(file, np.zeros((11, 64, 64, 3), np.uint8), 20)

    with pytest.raises(FoldbotError, match="has 11 frames, but episode 2 ends at frame 12"):
        list(Dataset(sim))


def test_angles_outside_the_arms_range_are_refused(sim):
    set_column(sim / "data/chunk-000/file-000.parquet", STATE, [[0, 3.0, *[0] * 10]] * 12)

    with pytest.raises(FoldbotError, match=r"state of left_shoulder_lift is 3\.00 rad"):
        Dataset(sim)[0]


def test_labels_and_units_survive_lerobots_delete_and_merge(tmp_path):
    episodes = [station_episode(4, success) for success in (True, True, False)]
    episodes[2] = replace(episodes[2], notes=Notes(strategy="rescue", job=7))
    ours = write_ours(tmp_path / "ours", episodes)
    pruned = delete_episodes(ours, [1], tmp_path / "pruned", "local/pruned")
    merge_datasets([pruned, ours], "local/merged", tmp_path / "merged")

    merged = list(Dataset(tmp_path / "merged"))

    expected = [episodes[0], episodes[2], *episodes]
    assert [episode.outcome for episode in merged] == [episode.outcome for episode in expected]
    assert [episode.notes for episode in merged] == [episode.notes for episode in expected]
    np.testing.assert_allclose(merged[1].joints_rad, episodes[2].joints_rad, atol=1e-6)


def test_released_dataset_that_lost_its_labels_is_refused(tmp_path):
    root = extract_format_fixtures(tmp_path) / "dataset"
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(path).drop_columns(["outcome", "notes"]), path)

    with pytest.raises(FoldbotError, match="lost its outcome"):
        Dataset(root)[0]
    assert Dataset(root, NameMap(success=False))[0].outcome.success is False


def make_sparse(episode, film_every):
    frames = list(episode.frames)
    frames = [frames[tick - tick % film_every] for tick in range(len(episode))]
    return replace(episode, frames=frames, notes=Notes(film_every=film_every))


@pytest.mark.parametrize("film_every", [5, 3])
def test_lerobot_reads_only_the_fresh_frames_of_a_sparse_dataset(tmp_path, film_every):
    episode = make_sparse(station_episode(23), film_every)
    fresh_ticks = range(0, 23, film_every)

    theirs = write_ours(tmp_path / "ours", [episode])

    assert theirs.fps == 20 / film_every
    assert len(theirs) == len(fresh_ticks)
    for index, tick in enumerate(fresh_ticks):
        row = theirs[index]
        assert 255 * row[VIDEO_KEYS[0]][0].mean() == pytest.approx(4 * tick, abs=3)
        np.testing.assert_allclose(row[STATE], episode.joints_rad[tick], atol=1e-6)
        last_tick = min(tick + film_every - 1, 22)
        np.testing.assert_allclose(row[ACTION], episode.actions_rad[last_tick], atol=1e-6)


@pytest.mark.parametrize("film_every", [5, 3])
def test_sparse_dataset_gives_foldbot_every_tick(tmp_path, film_every):
    episode = make_sparse(station_episode(23), film_every)
    episode = replace(episode, pinching=np.arange(46).reshape(23, 2) % 3 == 0)
    DatasetWriter(tmp_path, {}).append(EncodedEpisode.encode(episode))

    [stored] = Dataset(tmp_path)

    assert stored.rate_hz == 20
    for name in ("joints_rad", "actions_rad", "intervention", "held", "predictions", "pinching"):
        np.testing.assert_allclose(getattr(stored, name), getattr(episode, name), atol=1e-6)
    np.testing.assert_allclose(np.array(list(stored.frames), int), episode.frames, atol=4)
    np.testing.assert_allclose(np.int16(next(stored.frames.at([16]))), episode.frames[16], atol=4)


def test_released_dataset_resumes_in_its_own_layout(tmp_path):
    root = extract_format_fixtures(tmp_path) / "dataset"
    sparse = make_sparse(Dataset(root)[0], 2)
    writer = DatasetWriter(root, Provenance.load(root / "meta/foldbot.json").recipe)

    writer.append(EncodedEpisode.encode(sparse))

    assert len(LeRobotDataset("local/released", root)) == 2 * len(sparse)
    assert Dataset(root)[1].notes.film_every == 2
    errors = np.array(list(Dataset(root)[1].frames), int) - sparse.frames
    assert abs(errors).mean() < 4
