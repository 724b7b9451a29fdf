"""`collect`, `train` and `eval` as users run them, killed part-way."""

import functools
import json
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
import yaml
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_tools import train_both_ways

from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES, GarmentType
from fold_core.name_map import NameMap
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_core.success import FoldRule
from fold_dagger.bag_episodes import read_episode, write_episode
from fold_policy import sources
from fold_policy.card import CARD_FILE, SHIPPED
from fold_policy.images import letterbox
from fold_policy.policy import Policy
from fold_trainer.collect import collect
from fold_trainer.corpus import Corpus, trained_ticks
from fold_trainer.dataset import Dataset, read_table
from fold_trainer.player import Match, play
from fold_trainer.recipe import RECIPES, Source, preset_for
from fold_trainer.resident import Resident
from fold_trainer.samples import Samples
from fold_trainer.start import Start
from fold_trainer.team import in_processes
from fold_trainer.train import train
from fold_trainer.workers import Crew

FOLDBOT = [sys.executable, "-m", "fold_bringup"]
TEACHER = Match(teacher_noise_rad=0.02, restyle_share=0.5)


def foldbot(*words):
    done = subprocess.run([*FOLDBOT, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def kill_once_there(path, *words):
    with subprocess.Popen([*FOLDBOT, *map(str, words)]) as process:
        while not path.exists():
            assert process.poll() is None
            time.sleep(0.01)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(children, timeout=1)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    root = tmp_path_factory.mktemp("demos")
    words = ["collect", "--out", root, "--episodes", 4, "--noise", 0.02, "--restyle", 0.5]
    kill_once_there(root / "meta/info.json", *words, "--workers", 1)
    assert len(Dataset(root)) < 4
    foldbot(*words)
    return root


@pytest.fixture(scope="module")
def recipe(tiny):
    changes = {"steps": 60, "batch": 6, "micro_batch": 4, "save_every": 10, "frame_stride": 3}
    dropouts = {"state_dropout": 0.2, "wrist_dropout": 0.2, "blur_chance": 0.5, "crop": 0.9}
    return changes | {
        "architecture": tiny.updated({"geometry_head": True}, "test").model_dump(mode="json"),
        "optimiser": {"warm_up_steps": 2, "rate": 0.01},
        "augmentation": dropouts,
        "compile": False,
    }


def test_a_killed_collection_resumes_to_the_same_episodes(demos):
    episodes = list(Dataset(demos))
    assert [each.outcome.garment_type for each in episodes] == list(GARMENT_TYPES)
    played = play(TEACHER, 3, film=True)
    assert episodes[3].outcome == played.outcome
    np.testing.assert_array_equal(episodes[3].actions_rad, played.actions_rad.astype(np.float32))
    assert abs(np.array(list(episodes[3].frames), np.int16) - played.frames).mean() < 3


def test_stock_lerobot_reads_the_dataset(demos):
    from lerobot.datasets.compute_stats import aggregate_stats
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    ours, theirs = (
        list(Dataset(demos)),
        LeRobotDataset("local/demos", demos, delta_timestamps={"action": [0, 1 / 30]}),
    )
    assert (theirs.num_episodes, len(theirs), theirs.fps) == (4, sum(map(len, ours)), 30)
    for tick in (37, len(ours[1]) - 1):
        row = theirs[len(ours[0]) + tick]
        np.testing.assert_array_equal(row["action"][0], ours[1].actions_rad[tick])
        frame = next(ours[1].frames.at([tick]))[2] / 255
        assert (
            abs(row["observation.images.right_wrist"].permute(1, 2, 0).numpy() - frame).mean()
            < 0.01
        )
    actions = np.concatenate([each.actions_rad for each in ours])
    np.testing.assert_allclose(theirs.meta.stats["action"]["std"], actions.std(0), atol=1e-4)
    pooled = theirs.meta.stats["action"]
    episodes = [
        {"action": {name: np.array(row[f"stats/action/{name}"]) for name in pooled}}
        for path in demos.glob("meta/episodes/*/*.parquet")
        for row in read_table(path).to_pylist()
    ]
    for name, values in aggregate_stats(episodes)["action"].items():
        np.testing.assert_allclose(pooled[name], values, atol=1e-9)


def test_collect_leaves_other_peoples_folders_and_other_recipes_alone(demos, tmp_path):
    with pytest.raises(FoldbotError, match=r"teacher_noise_rad = 0\.02, not 0\.0"):
        collect(Match(restyle_share=0.5), 5, 0, demos, 1)
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(FoldbotError, match="not a dataset"):
        collect(TEACHER, 1, 0, tmp_path, 1)


def test_samples_pair_each_frame_with_its_own_state_and_chunk(demos):
    episodes, recipe = list(Dataset(demos)), RECIPES["small"].updated({"frame_stride": 3}, "test")
    samples = Samples(
        2 * [Corpus(Source(path=demos), episodes, recipe, (16, 16), 30, Crew(1))], recipe, (16, 16)
    )
    rows = [-(-len(each) // 3) for each in episodes]
    row, tick, episode = sum(rows) + sum(rows[:2]) - 3, 3 * (rows[1] - 3), episodes[1]
    chunk, is_real = samples.chunks(np.array([row]))
    np.testing.assert_allclose(chunk[is_real], episode.actions_rad[tick:])
    np.testing.assert_array_equal(samples.columns["joints_rad"][row], episode.joints_rad[tick])
    frames = [letterbox(image, (16, 16)) for image in list(episode.frames)[tick]]
    np.testing.assert_array_equal(samples.pixels(np.array([row]))[0], frames)
    assert "success" not in samples.targets  # a demonstration says nothing about the policy


def test_a_killed_run_resumes_to_the_very_same_weights(demos, recipe, tmp_path):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    words = ["train", demos, "--config", tmp_path / "recipe.yaml", "--device", "cpu", "--out"]
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    kill_once_there(killed / "state.safetensors", *words, killed)
    assert "Training 3/60" not in foldbot(*words, killed).stderr
    assert "Training 3/60" in foldbot(*words, whole).stderr
    weights = [(run / "checkpoint/model.safetensors").read_bytes() for run in (killed, whole)]
    assert weights[0] == weights[1]

    curves = EventAccumulator(str(whole / "tensorboard")).Reload()
    for term in ("total", "action", "fast", "geometry"):
        first, *_, last = curves.Scalars(f"loss/{term}")
        assert last.value < first.value, term
    longer = recipe | {"steps": 70, "sources": [{"path": demos}]}
    with pytest.raises(FoldbotError, match=r"recipe\.steps was 60"):
        train(RECIPES["small"].updated(longer, "test"), whole, "cpu", 1)


def test_two_processes_reach_the_weights_of_one_under_ddp_and_under_fsdp(demos, recipe, tmp_path):
    short = recipe | {"steps": 3, "batch": 7, "micro_batch": 7, "sources": [{"path": demos}]}
    short["optimiser"] = {"kind": "adamw", "warm_up_steps": 0, "rate": 1e-3}
    plain = RECIPES["small"].updated(short, "test")
    train(plain, tmp_path / "one", "cpu", 1)
    split = plain.updated({"micro_batch": 1}, "test")  # one process gets an empty micro-batch
    in_processes(2, "cpu", functools.partial(train_both_ways, split, tmp_path))
    one, ddp, fsdp = (
        load_file(tmp_path / run / "checkpoint/model.safetensors") for run in ("one", "ddp", "fsdp")
    )
    start = Start.of_recipe(plain).network.state_dict()
    for other, least, most in (ddp, 0, 1e-5), (fsdp, 0, 1e-5), (start, 2e-4, 1):
        assert least <= np.mean([(other[k] - one[k]).abs().mean() for k in one]) < most


def test_fine_tuning_on_corrections_and_a_policys_own_attempts(
    demos, recipe, tiny_checkpoint, tmp_path
):
    random_policy = Match(
        checkpoint=tiny_checkpoint, overrides=("euler_steps=1", "execute_steps=25")
    )
    [own] = collect(random_policy, 1, 2, tmp_path / "own", 1)
    [fixed] = collect(
        random_policy.updated({"corrections": True}, "test"), 1, 3, tmp_path / "fixed", 1
    )
    assert (own.outcome.success, own.intervention.any()) == (False, False)
    assert (fixed.outcome.success, fixed.intervention[0], fixed.intervention[-1]) == (
        True,
        False,
        True,
    )
    settings = recipe | {"steps": 2, "start_from": str(tiny_checkpoint), "freeze_vision": True}
    settings["sources"] = [{"path": path} for path in (demos, tmp_path / "own", tmp_path / "fixed")]
    train(RECIPES["small"].updated(settings, "test"), tmp_path / "run", "cpu", 1)
    folder = tmp_path / "run/checkpoint"
    before, after = (Policy.load(each, device="cpu") for each in (tiny_checkpoint, folder))
    assert "success" in after.card.trained_heads
    np.testing.assert_array_equal(after.statistics.offset_std, before.statistics.offset_std)
    assert after.network.vision.positions.equal(before.network.vision.positions)
    assert not after.network.vision.head.weight.equal(before.network.vision.head.weight)


@pytest.mark.parametrize(
    ("size", "preset"), [("medium", "small"), ("base", "base"), ("full", "full"), ("pi05", "full")]
)
def test_a_checkpoint_is_trained_by_the_recipe_for_its_size(tmp_path, size, preset):
    if size == "pi05":
        (tmp_path / "config.json").write_text('{"type": "pi05"}')
    else:
        card = json.loads((SHIPPED / CARD_FILE).read_text())
        card["architecture"] = RECIPES[size].architecture.model_dump()
        (tmp_path / CARD_FILE).write_text(json.dumps(card))
    assert preset_for(str(tmp_path)) == preset


def test_the_shipped_policy_folds_and_its_result_can_be_checked(tmp_path):
    foldbot("eval", "--episodes", 8, "--out", tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert [each["garment_type"] for each in result["episodes"]] == 2 * list(GARMENT_TYPES)
    assert (
        result["success_rate"] == np.mean([each["success"] for each in result["episodes"]]) >= 0.75
    )
    for each in result["episodes"]:
        rule = FoldRule(GarmentType(each["garment_type"]), np.array(each["thresholds_m"]))
        assert not each["success"] or rule.passed(np.array(each["final_keypoints_m"])).all()


def samples_of(demos, **source):
    recipe = RECIPES["small"]
    corpus = Corpus(
        Source(path=demos, **source), list(Dataset(demos)), recipe, (48, 64), 30, Crew(1)
    )
    return Samples([corpus], recipe, (48, 64))


def test_advice_on_a_demonstration_is_about_what_the_teacher_went_on_to_do(demos):
    done, advised = samples_of(demos), samples_of(demos, advised=True)
    rows = np.arange(len(done.columns["tick"]))
    gaps_rad = abs(done.chunks(rows)[0] - advised.chunks(rows)[0])[:, :10]
    moves_rad = abs(done.chunks(rows)[0][:, :10] - done.columns["joints_rad"][:, None])
    assert 0 < gaps_rad.mean() < 0.3 * moves_rad.mean()


def test_episodes_without_a_simulators_pinches_cannot_be_advised(demos):
    episodes = [replace(Dataset(demos)[0], pinching=None)]
    with pytest.raises(FoldbotError, match="cannot be advised"):
        Corpus(Source(path=demos, advised=True), episodes, RECIPES["small"], (48, 64), 30, Crew(1))


def test_the_frame_cache_keeps_to_its_limit_and_what_it_lacks_is_read_from_video(
    demos, tmp_path, monkeypatch, caplog
):
    rows = samples_of(demos).draw(24, np.random.default_rng(0))
    expected = samples_of(demos).pixels(rows)
    monkeypatch.setenv("FOLDBOT_CACHE", str(tmp_path))
    monkeypatch.setenv("FOLDBOT_CACHE_GB", "0.007")
    (tmp_path / "frames").mkdir()
    (stale := tmp_path / "frames/stale.frames").write_bytes(bytes(5_000_000))
    np.testing.assert_array_equal(samples_of(demos).pixels(rows), expected)
    sizes = [path.stat().st_size for path in (tmp_path / "frames").iterdir()]
    assert (stale.exists(), 0 < len(sizes) < 4, sum(sizes) <= 7e6) == (False, True, True)
    assert "read slowly" in caplog.text


def test_a_lerobot_act_gives_its_own_chunks_and_can_be_scored(demos, tmp_path):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from lerobot.policies.act.configuration_act import ACTConfig
    from lerobot.policies.factory import make_policy, make_pre_post_processors

    sizes = {"dim_model": 32, "n_heads": 2, "dim_feedforward": 32, "n_encoder_layers": 1}
    config = ACTConfig(
        chunk_size=20, n_action_steps=20, pretrained_backbone_weights=None, device="cpu", **sizes
    )
    dataset = LeRobotDataset("foldbot/demos", demos, video_backend="pyav")
    act = make_policy(config, dataset.meta).eval()
    before, after = make_pre_post_processors(config, dataset_stats=dataset.meta.stats)
    for part in (act, before, after):  # where its trainer leaves them
        part.save_pretrained(saved := tmp_path / "act/checkpoints/last/pretrained_model")
    (saved / "train_config.json").write_text(json.dumps({"dataset": {"root": str(demos)}}))

    policy = sources.load(
        folder := sources.resolve(str(tmp_path / "act"), to_run=True), device="cpu"
    )
    episode, knobs = Dataset(demos)[0], policy.card.knobs[GarmentType.TOP_LONG]
    seen = Observation(next(episode.frames.at([9])), episode.joints_rad[9])
    free = policy.plan(request := Request(seen, GarmentType.TOP_LONG, np.empty((0, 12)), knobs, 0))
    batch = before({name: dataset[9][name] for name in config.input_features})
    theirs = [after(act.select_action(batch))[0] for _ in range(20)]
    np.testing.assert_allclose(free.chunk_rad[:20], theirs, atol=1e-4)

    anchors_rad = free.chunk_rad[:3] + 0.5
    shifts_rad = policy.plan(replace(request, anchors_rad=anchors_rad)).chunk_rad - free.chunk_rad
    np.testing.assert_allclose(
        shifts_rad[:9, 0], [0.5, 0.5, 0.5, 0.4, 0.3, 0.2, 0.1, 0, 0], atol=1e-6
    )
    assert not play(Match(checkpoint=folder, device="cpu"), 3, film=False).outcome.success
    with pytest.raises(FoldbotError, match="can only run"):
        sources.resolve(str(folder))
    (folder / "train_config.json").unlink()
    with pytest.raises(FoldbotError, match="does not record its units"):
        sources.load(folder, ["units=degrees"], "cpu")


def test_an_episode_filmed_at_every_fifth_tick_teaches_only_those_even_as_a_bag(demos, tmp_path):
    [sparse] = collect(TEACHER.updated({"film_every": 5}, "test"), 1, 3, tmp_path / "data", 1)
    whole = Dataset(demos)[3]
    np.testing.assert_array_equal(sparse.actions_rad, whole.actions_rad)
    ours, theirs = (np.array(list(each.frames), np.int16) for each in (sparse, whole))
    assert abs(ours[::5] - theirs[::5]).mean() < 1.5 < abs(ours[4::5] - theirs[4::5]).mean()
    write_episode(sparse, tmp_path / "bag")
    for episode in (sparse, read_episode(tmp_path / "bag", NameMap())):
        ticks = trained_ticks(episode, Source(path=demos), stride=2)
        assert ticks.tolist() == list(range(0, len(whole), 5))


@pytest.mark.parametrize("share", [0, 0.6, 1])
def test_resident_frames_are_the_stored_ones_whatever_part_of_them_fits(demos, share):
    samples = samples_of(demos)
    resident = Resident(torch.device("cpu"), share * sum(reel.bytes for reel in samples.reels))
    rows = samples.draw(40, np.random.default_rng(0))
    for _ in range(2):
        np.testing.assert_array_equal(resident.pixels(samples, rows), samples.pixels(rows))
        resident.keep_only(samples)
