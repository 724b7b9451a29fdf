"""Every format that commit 2888592 stored still opens and resumes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from format_fixtures import extract_format_fixtures
from safetensors import safe_open
from safetensors.torch import load_file

from fold_core.garments import GarmentType
from fold_core.name_map import NameMap
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_policy.policy import Policy
from fold_policy.sources import resolve
from fold_trainer.flywheel import versions
from fold_trainer.flywheel.coach import Coach
from fold_trainer.flywheel.store import FolderStore
from fold_trainer.recordings import open_episodes
from fold_trainer.runs import Run
from fold_trainer.team import Team
from fold_trainer.train import train
from fold_trainer.workers import Crew

COLUMNS = ("joints_rad", "actions_rad", "intervention", "held", "keypoints_m", "predictions")


@pytest.fixture(autouse=True)
def _enter_fixture_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(extract_format_fixtures(tmp_path))


def read_step(state_path):
    with safe_open(state_path, "pt") as file:
        return int(file.metadata()["step"])


def read_adam_step_counts(state_path):
    return {int(value) for key, value in load_file(state_path).items() if key.endswith("/step")}


@pytest.mark.parametrize(("path", "max_mean_pixel_error"), [("bags", 0), ("dataset", 8)])
def test_recording_opens_with_every_column_and_label(path, max_mean_pixel_error):
    expected = np.load("expected.npz")

    [episode] = open_episodes(Path(path), NameMap())

    for column in COLUMNS:
        np.testing.assert_allclose(getattr(episode, column), expected[column], atol=1e-6)
    frames = np.array(list(episode.frames), np.int16)
    assert abs(frames - expected["frames"]).mean() <= max_mean_pixel_error
    assert episode.rate_hz == 30
    assert episode.outcome.garment_type is GarmentType.TOP_LONG
    assert episode.outcome.garment == "Top_Long_Seen_0"
    assert episode.outcome.seed == 1_000_000
    assert episode.outcome.success is True
    assert len(episode.outcome.thresholds_m) == 5
    assert episode.notes.strategy == "station"
    assert episode.notes.labels["ending"] == "folded"


def test_checkpoint_predicts_the_same_chunk():
    expected = np.load("expected.npz")
    policy = Policy.load(Path("checkpoint"), ["compiled=false", "precision=float32"], device="cpu")
    observation = Observation(list(expected["frames"][0]), expected["joints_rad"][0])
    knobs = policy.card.knobs[GarmentType.TOP_LONG]

    plan = policy.plan(Request(observation, GarmentType.TOP_LONG, np.empty((0, 12)), knobs, 0))

    np.testing.assert_allclose(plan.chunk_rad, expected["chunk_rad"], atol=1e-4)


def test_interrupted_run_resumes_with_its_optimiser_state():
    recipe = Run.load(Path("run/run.json")).recipe

    train(recipe, Path("run"), "cpu", 1)

    assert read_step("run/state.safetensors") == 4
    assert max(read_adam_step_counts("run/state.safetensors")) == 4
    assert Policy.load(resolve("run"), ["compiled=false"], device="cpu").card.rate_hz == 30


def test_store_resumes_with_its_optimiser_state_and_data():
    store = FolderStore(Path("store"))
    previous = versions.latest_ledger(store)
    shutil.copytree("bags/episode", "store/bags/second")
    coach = Coach(store, previous.settings, Path("trainer"), Team("cpu"), Crew(1))

    assert coach.iterate()

    ledger = versions.latest_ledger(store)
    assert ledger.iteration == 2
    assert ledger.batches == previous.batches
    assert set(ledger.bags) == {*previous.bags, "second"}
    assert max(read_adam_step_counts(store.state(2))) == 4
    assert resolve("store") == store.version(2)
