"""The flywheel's trainer, on the store of the format fixtures."""

import shutil
from pathlib import Path

import pytest
from bag_tools import station_episode
from format_fixtures import extract_format_fixtures

from fold_dagger.bag_episodes import write_episode
from fold_trainer.fast import FAST_FILE
from fold_trainer.flywheel import versions
from fold_trainer.flywheel.coach import Coach
from fold_trainer.flywheel.store import FolderStore
from fold_trainer.team import Team
from fold_trainer.workers import Crew


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(extract_format_fixtures(tmp_path))
    return FolderStore(Path("store"))


def make_coach(store, settings):
    return Coach(store, settings, Path("trainer"), Team("cpu"), Crew(1))


def add_unreadable_bag():
    shutil.copytree("bags/episode", "store/bags/unreadable")
    Path("store/bags/unreadable/episode_0.mcap").write_text("not MCAP")


def test_tokenizer_is_fitted_only_in_the_first_iteration(store):
    settings = versions.latest_ledger(store).settings
    new_store = FolderStore(Path("new_store"))
    versions.begin(new_store, Path("checkpoint"), settings)  # it has no tokenizer
    coach = make_coach(new_store, settings)

    for seed in range(2):
        write_episode(station_episode(seed=seed), Path(f"new_store/bags/bag{seed}"))
        assert coach.iterate()

    first, second = ((new_store.version(number) / FAST_FILE).read_text() for number in (1, 2))
    assert first == second


def test_ledger_lists_no_rejected_bag(store):
    previous = versions.latest_ledger(store)
    add_unreadable_bag()
    shutil.copytree("bags/episode", "store/bags/readable")
    coach = make_coach(store, previous.settings)

    assert coach.iterate()

    assert set(versions.latest_ledger(store).bags) == {*previous.bags, "readable"}
    assert not coach.iterate()


def test_rejected_bag_alone_starts_no_iteration(store):
    add_unreadable_bag()

    assert not make_coach(store, versions.latest_ledger(store).settings).iterate()

    assert store.latest() == 1


def test_store_resumes_with_a_loss_switched_off(store):
    changes = {"recipe": {"losses": {"success": 0}}}
    settings = versions.latest_ledger(store).settings.updated(changes, "test")
    versions.announce(store, settings)
    shutil.copytree("bags/episode", "store/bags/second")

    assert make_coach(store, settings).iterate()

    assert versions.latest_ledger(store).iteration == 2
