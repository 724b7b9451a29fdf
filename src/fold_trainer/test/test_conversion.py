"""`convert`, `inspect` and training on bags and on others' datasets."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from bag_tools import station_episode
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from fold_core.config import read_yaml
from fold_core.errors import FoldbotError
from fold_core.knobs import Knobs
from fold_core.name_map import NameMap
from fold_core.planning import Request
from fold_core.robot import JOINTS, Observation
from fold_core.units import Units
from fold_dagger.bag_episodes import write_episode
from fold_policy.images import letterbox
from fold_policy.policy import Policy
from fold_trainer import layouts
from fold_trainer.collect import collect
from fold_trainer.convert import convert
from fold_trainer.corpus import Corpus
from fold_trainer.dataset import Dataset
from fold_trainer.player import Match, play
from fold_trainer.recipe import RECIPES, Source
from fold_trainer.recordings import open_episodes
from fold_trainer.samples import Samples
from fold_trainer.train import train
from fold_trainer.workers import Crew

CONFIG = Path(__file__).parents[3] / "config"
EPISODES = [station_episode(), station_episode(25, False, slice(0), 1), station_episode(seed=2)]
QUICK = {"steps": 2, "batch": 8, "compile": False}


@pytest.fixture
def bags(tmp_path):
    for index, episode in enumerate(EPISODES[:2]):
        write_episode(episode, tmp_path / f"bags/day one/{index}")
    return tmp_path / "bags"


def without_ros(*words):
    ours = [
        each for each in os.environ["PYTHONPATH"].split(":") if Path(each).name.startswith("fold_")
    ]
    variables = os.environ | {"PYTHONPATH": ":".join(ours), "AMENT_PREFIX_PATH": ""}
    command = [sys.executable, "-m", "fold_bringup", *map(str, words)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_bags_become_a_dataset_that_lerobot_opens_and_come_back(bags, tmp_path):
    data = tmp_path / "data"
    assert "Converted 2 bags" in without_ros("convert", bags, data, "--workers=1")
    write_episode(EPISODES[2], bags / "a later one")
    assert "Converted 1 bags" in convert(bags, data, NameMap(), 1)
    theirs = LeRobotDataset("local/bags", data)
    assert (theirs.num_episodes, len(theirs), theirs.fps) == (3, 105, 20)
    for index, (episode, tick) in {25: (0, 25), 39: (0, 39), 104: (2, 39)}.items():
        row, ours = theirs[index], EPISODES[episode]
        assert (bool(row["intervention"]), float(row["timestamp"])) == (
            ours.intervention[tick],
            pytest.approx(tick / 20),
        )
        np.testing.assert_allclose(row["action"], ours.actions_rad[tick], atol=1e-6)
        np.testing.assert_allclose(
            255 * row["observation.images.left_wrist"][:, 9, 9], ours.frames[tick][1][9, 9], atol=3
        )
    summary = without_ros("inspect", data, "--video", tmp_path / "film.mp4")
    assert "2 folded, 1 not folded" in summary
    assert "policy 81, operator 20, nobody 4" in summary
    assert (tmp_path / "film.mp4").stat().st_size > 1000

    convert(data, tmp_path / "back", NameMap(), 1)
    for back, episode in zip(open_episodes(tmp_path / "back", NameMap()), EPISODES, strict=True):
        assert back.outcome == episode.outcome
        for name in ("joints_rad", "actions_rad", "intervention", "held", "predictions"):
            np.testing.assert_allclose(getattr(back, name), getattr(episode, name), atol=1e-6)
    write_episode(replace(EPISODES[0], rate_hz=30), bags / "faster")
    with pytest.raises(FoldbotError, match="one rate and size"):
        convert(bags, data, NameMap(), 1)


def test_training_reads_the_very_frames_that_a_bag_holds(bags):
    recipe = RECIPES["small"].updated({"frame_stride": 1}, "test")
    corpus = Corpus(
        Source(path=bags), open_episodes(bags, NameMap()), recipe, (48, 64), 30, Crew(1)
    )
    samples = Samples([corpus], recipe, (48, 64))
    live = [
        [letterbox(image, (48, 64)) for image in EPISODES[0].frames[tick]]
        for tick in corpus.ticks[0]
    ]
    np.testing.assert_array_equal(samples.pixels(np.arange(len(live))), live)


def by_lerobot(root, cameras, names, task, extra=None):
    """Four episodes in shared files, written by LeRobot itself."""
    vector = {"dtype": "float32", "shape": (12,), "names": names}
    video = {"dtype": "video", "shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    keys = [f"observation.images.{camera}" for camera in cameras]
    features = {"observation.state": vector, "action": vector} | dict.fromkeys(keys, video)
    features |= {extra: {"dtype": "float32", "shape": (1,), "names": None}} if extra else {}
    dataset = LeRobotDataset.create("local/theirs", 20, features, root=root)
    for episode in range(4):
        for tick in range(6):
            values = np.arange(12, dtype=np.float32) / 10 + episode / 10
            frame = {
                key: np.full((64, 64, 3), 50 * episode + 8 * tick + c, np.uint8)
                for c, key in enumerate(keys)
            }
            frame |= {extra: np.array([tick < 2], np.float32)} if extra else {}
            dataset.add_frame(
                frame | {"observation.state": values, "action": values + 0.5, "task": task}
            )
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


def test_the_challenges_simulation_layout(tmp_path):
    root = by_lerobot(tmp_path / "sim", ("top_rgb", "left_rgb", "right_rgb"), list(JOINTS), "fold")
    garments = {"Pant_Short_Seen_1": {"0": {}}, "Top_Long_Seen_0": {"0": {}, "1": {}, "2": {}}}
    (root / "meta/garment_info.json").write_text(json.dumps(garments))
    episodes = list(Dataset(root))
    assert [each.garment_type for each in episodes] == ["pant_short"] + ["top_long"] * 3
    assert episodes[2].garment == "Top_Long_Seen_0"
    np.testing.assert_allclose(episodes[2].joints_rad[0], np.arange(12) / 10 + 0.2, atol=1e-6)
    assert [images[0].mean() for images in episodes[2].frames] == pytest.approx(
        range(100, 148, 8), abs=3.9
    )

    info = json.loads((root / "meta/info.json").read_text())
    (root / "meta/info.json").write_text(json.dumps(info | {"data_path": "../elsewhere.parquet"}))
    with pytest.raises(FoldbotError, match="outside the dataset"):
        Dataset(root)[0]


def test_the_challenges_real_layout_and_others_like_it(tmp_path, monkeypatch):
    cameras, names = (
        ("right_front", "left_wrist", "right_wrist"),
        [f"{j}.pos" for j in JOINTS[::-1]],
    )
    root = by_lerobot(tmp_path / "real", cameras, names, "Fold the Garment", "task_is_policy")
    assert Dataset(root)[3].outcome.garment_type is None  # not the organisers' 500 episodes
    monkeypatch.setattr(layouts, "_REAL_EPISODES_PER_TYPE", 1)
    episode = Dataset(root)[2]
    assert (episode.garment_type, episode.intervention.tolist()) == (
        "pant_long",
        [False] * 2 + [True] * 4,
    )
    np.testing.assert_allclose(
        Units.DEGREES.from_radians(episode.actions_rad[0]),
        np.arange(12)[::-1] / 10 + 0.7,
        atol=1e-4,
    )
    monkeypatch.setattr(layouts, "_REAL_TASK", "another")
    with pytest.raises(FoldbotError, match="does not record its units"):
        Dataset(root)[0]


def test_the_papers_real_recipe_runs_on_bags_and_replayed_successes(
    bags, tiny_checkpoint, tmp_path
):
    [replayed] = collect(Match(real_format=True), 1, 3, tmp_path / "sim", 1)
    played = play(Match(), 3, film=False)
    assert (replayed.rate_hz, len(replayed)) == (20, round((len(played) - 1) * 4 / 3) + 1)
    np.testing.assert_allclose(replayed.joints_rad[[0, -1]], played.joints_rad[[0, -1]], atol=1e-6)
    top = next(replayed.frames.at([0]))[0].astype(int)
    orange_rows = np.nonzero((top[..., 0] > 2 * top[..., 1]) & (top[..., 2] < 20))[0]
    assert (top.shape, np.median(orange_rows) > 72) == ((144, 256, 3), True)  # the arms are below

    changes = read_yaml(CONFIG / "real_finetune.yaml")
    for source in changes["sources"]:
        source["path"] = tmp_path / "sim" if source["bucket"] == "sim" else bags
    recipe = RECIPES["small"].updated(
        changes | QUICK | {"start_from": str(tiny_checkpoint)}, "test"
    )
    train(recipe, tmp_path / "run", "cpu", 1)
    before, after = (
        Policy.load(each, device="cpu") for each in (tiny_checkpoint, tmp_path / "run/checkpoint")
    )
    assert (after.card.rate_hz, after.card.trained_heads) == (20, ("completion", "garment_type"))
    assert (len(after.network.flow_heads), after.card.architecture.advantage) == (0, False)
    assert after.network.current_heads["success"].weight.equal(
        before.network.current_heads["success"].weight
    )
    assert not np.allclose(after.statistics.offset_std, before.statistics.offset_std)


def test_the_success_head_learns_from_the_outcomes_of_real_bags(tiny_checkpoint, tmp_path):
    episodes = [station_episode(12, seed % 2 == 0, slice(0), seed) for seed in range(4)]
    for index, episode in enumerate(episodes):
        write_episode(episode, tmp_path / f"bags/{index}")
    changes = read_yaml(CONFIG / "real_value.yaml") | QUICK | {"start_from": str(tiny_checkpoint)}
    changes |= {"steps": 50, "sources": [{"path": tmp_path / "bags"}], "flow_draws": 1}
    changes["optimiser"], changes["losses"]["success"] = (
        {"warm_up_steps": 0, "rate": 0.01, "ema": 0},
        5,
    )
    train(RECIPES["small"].updated(changes, "test"), tmp_path / "run", "cpu", 1)
    policy = Policy.load(tmp_path / "run/checkpoint", device="cpu")
    won, lost = (
        policy.plan(
            Request(
                Observation(e.frames[5], e.joints_rad[5]),
                e.garment_type,
                np.empty((0, 12)),
                Knobs(),
                0,
            )
        )
        for e in episodes[:2]
    )
    assert won.prediction.success - lost.prediction.success > 0.3
    assert "wm_flow_success" in policy.card.trained_heads
