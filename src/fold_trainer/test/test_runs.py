"""How a `train` command becomes a recipe, and when it resumes a stored run."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from bag_tools import station_episode
from format_fixtures import extract_format_fixtures
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from fold_bringup.cli.learning import app
from fold_core.config import read_yaml
from fold_core.errors import FoldbotError
from fold_core.files import read_json, write_json
from fold_core.garments import GarmentType
from fold_dagger.bag_episodes import write_episode
from fold_policy.card import CARD_FILE, SHIPPED, WEIGHTS_FILE, Card
from fold_trainer import fine_tuning
from fold_trainer.corpus import Corpus
from fold_trainer.recipe import RECIPES, Source
from fold_trainer.runs import Run, RunRequest, resolve_recipe
from fold_trainer.samples import Samples
from fold_trainer.workers import Crew

CONFIG_DIRECTORY = Path(__file__).resolve().parents[3] / "config"
# The settings of the fixture run.
RELEASED_CONFIG = {
    "start_from": "checkpoint",
    "steps": 4,
    "save_every": 2,
    "batch": 4,
    "micro_batch": 4,
    "compile": False,
    "bfloat16": False,
    "cpu_processes": 1,
    "optimiser": {"warm_up_steps": 1},
    "sources": [{"path": "bags"}, {"path": "dataset"}],
}


@pytest.fixture(autouse=True)
def _enter_fixture_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(extract_format_fixtures(tmp_path))


def run_train(*arguments):
    common = ["--device", "cpu", "--processes", "1", "--workers", "1"]
    result = CliRunner().invoke(app, ["train", *arguments, *common], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def fine_tune(bags="bags", checkpoint="checkpoint"):
    run_train(bags, "--checkpoint", checkpoint, "--out", "tuned", "--steps", "2")


def resolve_changes(preset=None, **changes):
    return resolve_recipe(RunRequest(preset=preset, changes=changes), Path("new"), "cpu")


def test_released_command_resumes_although_the_preset_sets_a_new_key(monkeypatch):
    monkeypatch.setitem(RECIPES, "small", RECIPES["small"].updated({"delay_share": 0.9}, "test"))
    write_json(Path("config.json"), RELEASED_CONFIG)
    weights_before = Path("run/checkpoint", WEIGHTS_FILE).read_bytes()

    for _ in range(2):  # the first rewrites run.json as version 2
        run_train("--config", "config.json", "--out", "run")

    assert Path("run/checkpoint", WEIGHTS_FILE).read_bytes() != weights_before
    assert Run.load(Path("run/run.json")).recipe.optimiser.rate == RECIPES["small"].optimiser.rate


def test_released_run_is_not_resumed_with_other_settings():
    write_json(Path("config.json"), RELEASED_CONFIG | {"batch": 8})

    with pytest.raises(FoldbotError, match=r"recipe\.batch was 4"):
        run_train("--config", "config.json", "--out", "run")


def test_run_keeps_its_recipe_when_the_defaults_change(monkeypatch):
    fine_tune()
    expected = Run.load(Path("tuned/run.json"))
    monkeypatch.setitem(RECIPES, "small", RECIPES["small"].updated({"flow_draws": 7}, "test"))

    fine_tune()

    assert Run.load(Path("tuned/run.json")) == expected


@pytest.mark.parametrize("changes", [{"seed": 1}, {"success": None}])
def test_replaced_or_relabelled_bags_are_refused(changes):
    write_episode(station_episode(), Path("own/episode"))
    fine_tune("own")
    shutil.rmtree("own")
    episode = station_episode(seed=changes.get("seed", 0))
    outcome = episode.outcome.model_copy(update={"success": changes.get("success", True)})
    write_episode(replace(episode, outcome=outcome), Path("own/episode"))

    with pytest.raises(FoldbotError, match=r"episodes or labels in .*own have changed"):
        fine_tune("own")


def test_replaced_starting_checkpoint_is_refused():
    fine_tune()
    path = Path("checkpoint", WEIGHTS_FILE)
    save_file({name: 2 * weight for name, weight in load_file(path).items()}, path)

    with pytest.raises(FoldbotError, match="the weights in checkpoint have changed"):
        fine_tune()


def test_run_resumes_after_its_inputs_move():
    fine_tune()
    Path("bags").rename("moved_bags")
    Path("checkpoint").rename("moved_checkpoint")

    fine_tune("moved_bags", "moved_checkpoint")

    assert Run.load(Path("tuned/run.json")).recipe.sources[0].path.name == "moved_bags"


def test_default_fine_tune_on_one_bag_keeps_knobs_heads_and_nearly_the_weights():
    path = Path("checkpoint", CARD_FILE)
    before = Card.load(path).overridden(["pant_long.temperature=0.1"])
    write_json(path, before.model_dump(mode="json"))
    demonstration = station_episode(taken_over=slice(None))  # it has no success targets
    write_episode(demonstration, Path("own/episode"))

    run_train("own", "--checkpoint", "checkpoint", "--out", "tuned")

    after = Card.load(Path("tuned/checkpoint", CARD_FILE))
    assert after.knobs == before.knobs
    assert set(after.trained_heads) >= set(before.trained_heads)
    assert read_json(Path("tuned/run.json"))["step_count"] == 20
    old, new = (load_file(Path(name, WEIGHTS_FILE)) for name in ("checkpoint", "tuned/checkpoint"))
    assert 0 < max((new[name] - old[name]).abs().max() for name in old) < 2e-3
    classifier = "current_heads.garment_type.weight"
    assert torch.equal(new[classifier], old[classifier])


@pytest.mark.parametrize("preset", [None, "small"])
def test_only_the_configured_knobs_replace_the_checkpoints(preset):
    expected = Card.load(SHIPPED / CARD_FILE).overridden(["temperature=0.55"]).knobs

    recipe = resolve_changes(preset, start_from="shipped", knobs={"temperature": 0.55})

    assert recipe.knobs_by_type == expected


def test_corrections_config_keeps_the_shipped_knobs():
    changes = read_yaml(CONFIG_DIRECTORY / "corrections.yaml")

    recipe = resolve_changes(start_from="shipped", **changes)

    assert recipe.knobs_by_type == Card.load(SHIPPED / CARD_FILE).knobs


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        (None, {}),
        ("small", {"start_from": "shipped"}),
        (None, {"start_from": "shipped", "adapt": {"refit": True}}),
    ],
)
def test_whole_recipe_applies_from_scratch_or_with_a_preset_or_refit(preset, changes):
    recipe = resolve_changes(preset, **changes)

    assert recipe.fine_tune is None
    assert recipe.optimiser == RECIPES["small"].optimiser


@pytest.mark.parametrize(
    ("episode_count", "changes", "expected_steps"),
    [(1, {}, 40), (100, {}, 396), (100_000, {}, 3200), (1, {"steps": 500}, 500)],
)
def test_step_count_follows_the_data_unless_it_is_set(episode_count, changes, expected_steps):
    episodes = [station_episode(160, taken_over=slice(None))] * episode_count  # 8 s each
    recipe = resolve_changes(start_from="shipped", **changes)

    assert fine_tuning.compute_step_count(recipe, episodes) == expected_steps


def test_rehearsal_fills_its_share_of_a_batch_with_the_other_garment_types():
    recipe = resolve_changes(start_from="shipped", fine_tune={"rehearsal_episodes": 2})
    recipe = recipe.model_copy(update={"sources": (Source(path="bags"),)})
    fine_tuning.collect_rehearsal(SHIPPED, recipe.fine_tune, Path("rehearsal"), "cpu", 1)

    recipe, by_source = fine_tuning.plan_fine_tuning(
        recipe, [[station_episode()]], Path("rehearsal")
    )

    corpora = [
        Corpus(source, episodes, recipe, (8, 8), 30, Crew(1))
        for source, episodes in zip(recipe.sources, by_source, strict=True)
    ]
    samples = Samples(corpora, recipe, (8, 8))
    assert samples.mix == pytest.approx([0.5, 0.5], abs=0.01)
    is_rehearsed = samples.columns["imitated"] & (samples.columns["advantage"] > 0)
    assert GarmentType.TOP_LONG.id in samples.columns["garment"][is_rehearsed]
    assert "success" in samples.targets


def test_checkpoint_without_simulator_training_is_not_rolled_out():
    recipe = resolve_changes(start_from="checkpoint")

    fine_tuning.collect_rehearsal(Path("checkpoint"), recipe.fine_tune, Path("rehearsal"), "cpu", 1)

    assert not Path("rehearsal").exists()
