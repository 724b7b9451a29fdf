"""A seed on which the physics always diverges, and a flywheel that changes its backend."""

import pytest

from fold_core.errors import FoldbotError
from fold_policy.card import SHIPPED
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_trainer import collect, evaluate
from fold_trainer.advantages import Rates
from fold_trainer.flywheel.settings import PRESETS
from fold_trainer.flywheel.stage import Stage
from fold_trainer.player import Match

MATCH = Match(garment_type="pant_short", film_every=30, backend=Backend(image_size="64x48"))


@pytest.fixture
def diverging_seed(monkeypatch, tmp_path):
    """Give seed 0's cloth an enormous force. Jobs run in this process, where the patch applies."""
    reset = EmbeddedSimulator.reset

    def reset_and_corrupt(simulator, garment, seed, **options):
        reset(simulator, garment, seed, **options)
        if seed == 0:
            simulator.data.qfrc_applied[0] = 1e30

    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log file
    monkeypatch.setattr(EmbeddedSimulator, "reset", reset_and_corrupt)
    for module in (collect, evaluate):
        monkeypatch.setattr(module, "in_order", lambda work, jobs, _: (work(job) for job in jobs))


@pytest.mark.usefixtures("diverging_seed")
def test_eval_counts_a_diverging_seed_as_not_folded():
    diverged, played = evaluate.evaluate(MATCH, [0, 1], workers=1)

    assert diverged["success"] is False
    assert "diverged" in diverged["simulator_fault"]
    assert played["success"]


@pytest.mark.usefixtures("diverging_seed")
def test_eval_reports_no_score_if_every_seed_diverges():
    with pytest.raises(FoldbotError, match="failed on every seed"):
        evaluate.evaluate(MATCH, [0], workers=1)


@pytest.mark.usefixtures("diverging_seed")
def test_collect_skips_a_diverging_seed(tmp_path):
    dataset = collect.collect(MATCH, 1, 0, tmp_path / "data", workers=1)

    assert dataset[0].outcome.seed == 1


def test_stage_reopens_its_simulators_for_another_backend():
    files = {path.name: path.read_bytes() for path in SHIPPED.iterdir() if path.is_file()}
    stage, settings = Stage("cpu"), PRESETS["small"]
    stage.load(files, settings, Rates.of([]))

    stage.load(files, settings.updated({"backend": {"image_size": "64x48"}}, "test"), Rates.of([]))

    assert {simulator.image_size for simulator in stage._simulators} == {(64, 48)}


@pytest.mark.parametrize(("changes", "expected"), [({}, (1, 1800)), ({"simulators": 4}, (4, 1800))])
def test_change_to_isaac_brings_its_defaults_unless_they_are_set(changes, expected):
    settings = PRESETS["small"].override(changes | {"backend": {"robot": "isaac"}}, "test")

    assert (settings.simulators, settings.patience_s) == expected
