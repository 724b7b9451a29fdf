"""One contract for both stores. The Hub's is the real client against a stand-in on loopback."""

import io
import os
import tarfile

import huggingface_hub.constants
import pytest
from bag_tools import station_episode
from hub_stand_in import serving

from fold_core.errors import FoldbotError
from fold_dagger.bag_episodes import write_episode
from fold_policy.card import WEIGHTS_FILE
from fold_trainer.flywheel import hub_store, versions
from fold_trainer.flywheel.roles import Site
from fold_trainer.flywheel.settings import PRESETS
from fold_trainer.flywheel.station import upload_bags
from fold_trainer.flywheel.store import STATE_FILE


@pytest.fixture
def hub(monkeypatch):
    with serving() as server:
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"  # downloads use this
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hub_store.HubStore, "commit_gap_s", 0)
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        yield server


def machines(name, tmp_path):
    return [Site(name, tmp_path / machine).open_store() for machine in ("one", "other")]


@pytest.fixture
def on_hub(hub, tmp_path):
    return machines("hf://owner/wheel", tmp_path)


@pytest.fixture(params=["folder", "hub"])
def stores(request, tmp_path):
    """The same store, as two machines see it."""
    if request.param == "hub":
        return request.getfixturevalue("on_hub")
    return machines(str(tmp_path / "store"), tmp_path)


@pytest.fixture
def holding(tmp_path_factory):
    def folder(text, name="file"):
        path = tmp_path_factory.mktemp("content") / name
        path.parent.joinpath("inner").mkdir()
        path.write_text(text)
        return path.parent

    return folder


def test_versions_come_in_order_and_never_change(stores, holding):
    ours, theirs = stores
    assert theirs.latest() is None
    assert not ours.publish(1, holding("early"), None)
    for number in range(3):
        state = holding(f"state {number}", STATE_FILE) / STATE_FILE
        assert ours.publish(number, holding(f"version {number}"), state)
        assert not theirs.publish(number, holding("a rival"), None)
    assert theirs.latest() == 2
    assert (theirs.version(1) / "file").read_text() == "version 1"
    assert (theirs.state(1), theirs.state(2).read_text()) == (None, "state 2")
    with pytest.raises(FoldbotError, match="no version 3"):
        theirs.version(3)


def test_a_batch_that_is_sent_twice_is_there_once(stores, holding):
    ours, theirs = stores
    ours.put("episodes", {"b": holding("first"), "a": holding("a")})
    theirs.put("episodes", {"b": holding("second")})
    assert (theirs.names("episodes"), theirs.names("bags")) == (["a", "b"], [])
    assert (theirs.fetch("episodes", "b") / "file").read_text() == "first"
    with pytest.raises(FoldbotError, match="not a name"):
        theirs.fetch("episodes", "../b")


def test_a_rollback_is_a_new_version_with_old_weights(stores, tiny_checkpoint, holding):
    ours, theirs = stores
    versions.begin(ours, tiny_checkpoint, PRESETS["small"])
    worse = holding("worse", WEIGHTS_FILE)
    versions.latest_ledger(ours).updated({"version": 1, "iteration": 1}, "test").write(worse)
    assert ours.publish(1, worse, worse / WEIGHTS_FILE)
    assert versions.roll_back(theirs, 0) == ours.latest() == 2
    ledger = versions.latest_ledger(ours)
    assert (ledger.iteration, ledger.rolled_back_to, ours.state(2)) == (1, 0, None)
    weights = [(each / WEIGHTS_FILE).read_bytes() for each in (ours.version(2), tiny_checkpoint)]
    assert weights[0] == weights[1]


def test_new_settings_reach_the_workers_and_keep_the_optimiser(stores, tiny_checkpoint, holding):
    ours, theirs = stores
    versions.begin(ours, tiny_checkpoint, PRESETS["small"])
    last = holding("last", WEIGHTS_FILE)
    versions.latest_ledger(ours).updated({"version": 1, "iteration": 1}, "test").write(last)
    assert ours.publish(1, last, holding("momentum", STATE_FILE) / STATE_FILE)
    for _ in range(2):
        versions.announce(ours, PRESETS["small"].updated({"iterations": 99}, "test"))
    ledger = versions.latest_ledger(theirs)
    assert (ledger.version, ledger.iteration, ledger.settings.iterations) == (2, 1, 99)
    assert (theirs.version(2) / WEIGHTS_FILE).read_text() == "last"
    assert theirs.state(2).read_text() == "momentum"


def test_a_station_sends_each_finished_bag_once_after_its_grace(stores, tmp_path):
    ours, theirs = stores
    for seed, name in enumerate(("old one", "fresh")):
        write_episode(station_episode(20 + seed), tmp_path / "bags" / name)
    os.utime(tmp_path / "bags/old one/metadata.yaml", (0, 0))
    [name] = upload_bags(ours, tmp_path / "bags")
    assert (upload_bags(ours, tmp_path / "bags"), theirs.names("bags")) == ([], [name])
    for path in (tmp_path / "bags/old one").iterdir():
        assert (theirs.fetch("bags", name) / path.name).read_bytes() == path.read_bytes()


def test_a_version_that_a_kill_left_unannounced_is_not_seen(tmp_path, holding):
    ours, theirs = machines(str(tmp_path / "store"), tmp_path)
    ours.publish(0, holding("0"), None)
    holding("half").rename(tmp_path / "store/versions/000001")
    with pytest.raises(FoldbotError, match="no version 1"):
        theirs.version(1)
    assert ours.publish(1, holding("whole"), None)
    assert (theirs.version(1) / "file").read_text() == "whole"


def test_hub_repositories_are_private_and_within_its_limits(hub, on_hub, holding, monkeypatch):
    monkeypatch.setattr(hub_store, "PART_BYTES", 12_000)
    ours, theirs = on_hub
    large = "".join(map(str, range(9000)))
    ours.put("episodes", {f"n{n}": holding(large if n == 7 else "") for n in range(35)})
    assert [each.private for each in hub.repositories.values()] == [True, True]
    data = hub.repositories["dataset", "owner/wheel"]
    assert (data.commits, max(map(len, data.files.values()))) == (2, 12_000)
    assert (theirs.fetch("episodes", "n7") / "file").read_text() == large


def test_a_busy_hub_is_waited_for_and_a_refusal_is_explained(hub, on_hub, holding):
    hub.refusals += [429, 503, 409]
    on_hub[0].put("bags", {"a": holding("a")})
    assert (on_hub[1].names("bags"), hub.refusals) == (["a"], [])
    hub.refusals += [403]
    with pytest.raises(FoldbotError, match="write token"):
        on_hub[0].publish(0, holding("0"), None)


def test_of_two_that_publish_on_the_hub_at_once_one_wins(hub, on_hub, holding):
    def get_in_first():
        hub.before_commit = lambda: None
        on_hub[1].publish(0, rival, None)

    hub.before_commit, rival = get_in_first, holding("rival")
    assert not on_hub[0].publish(0, holding("ours"), None)
    assert (on_hub[0].version(0) / "file").read_text() == "rival"


def test_an_archive_cannot_write_outside_its_folder(hub, on_hub, tmp_path):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("../../escaped"))
    hub.repositories["model", "owner/wheel"].files["versions/000000.tar.000"] = packed.getvalue()
    with pytest.raises(FoldbotError, match="bad archive"):
        on_hub[0].version(0)
    assert not list(tmp_path.rglob("escaped"))


def publish_with_state(store, holding, number, state_text):
    state = holding(state_text, STATE_FILE) / STATE_FILE
    assert store.publish(number, holding(f"version {number}"), state)


def test_superseded_optimiser_states_stop_counting_towards_the_quota(hub, on_hub, holding):
    for number in range(3):
        publish_with_state(on_hub[0], holding, number, f"state {number}")

    stored_paths = hub.repositories["model", "owner/wheel"].stored_objects.values()
    assert [path for path in stored_paths if "resume" in path] == ["resume/000002.tar.000"]
    assert len([path for path in stored_paths if "versions" in path]) == 3
    assert on_hub[1].state(2).read_text() == "state 2"


def test_state_that_is_published_again_is_not_deleted(hub, on_hub, holding):
    state = holding("unchanged", STATE_FILE) / STATE_FILE
    for number in range(2):
        assert on_hub[0].publish(number, holding(f"version {number}"), state)

    assert (
        "resume/000000.tar.000" in hub.repositories["model", "owner/wheel"].stored_objects.values()
    )


def test_full_quota_is_reported_as_that(hub, on_hub, holding):
    hub.refusals += [403]
    hub.refusal_message = "Private repository storage limit reached, please upgrade your plan"

    with pytest.raises(FoldbotError, match="storage quota") as raised:
        on_hub[0].publish(0, holding("0"), None)

    assert "token" not in str(raised.value)


@pytest.mark.parametrize("error_type", [ConnectionError, TimeoutError, RuntimeError])
@pytest.mark.parametrize("method", ["create_commit", "hf_hub_download"])
def test_interrupted_transfer_is_retried(on_hub, holding, monkeypatch, method, error_type):
    """hf_xet, which moves large files, raises these built-in exceptions."""
    original = getattr(huggingface_hub.HfApi, method)

    pending_errors = [error_type("network error")]

    def fail_once(*arguments, **options):
        if pending_errors:
            raise pending_errors.pop()
        return original(*arguments, **options)

    monkeypatch.setattr(huggingface_hub.HfApi, method, fail_once)
    monkeypatch.setattr(hub_store, "_RETRY_S", (0, 0))

    on_hub[0].put("bags", {"a": holding("content")})

    assert (on_hub[1].fetch("bags", "a") / "file").read_text() == "content"
    assert not pending_errors
