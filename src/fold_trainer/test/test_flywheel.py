"""The flywheel as users run it, tiny and with its roles killed, and each way of collecting."""

import ipaddress
import json
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest
import yaml
from bag_tools import station_episode

from fold_core.arm import CHALLENGE_HOME_RAD
from fold_core.episode import Strategy
from fold_core.garments import garment_for_seed
from fold_dagger.bag_episodes import write_episode
from fold_policy.card import SHIPPED, WEIGHTS_FILE
from fold_policy.sources import resolve
from fold_sim_bridge.scenery import LIGHT
from fold_trainer.advantages import Rates
from fold_trainer.dataset import Dataset
from fold_trainer.flywheel import versions
from fold_trainer.flywheel.fleet import Fleet
from fold_trainer.flywheel.jobs import Job
from fold_trainer.flywheel.ledger import Ledger
from fold_trainer.flywheel.settings import PRESETS
from fold_trainer.flywheel.snapshots import Moment, Snapshots
from fold_trainer.flywheel.stage import Stage
from fold_trainer.flywheel.station import upload_bags
from fold_trainer.flywheel.store import FolderStore

FLYWHEEL = [sys.executable, "-m", "fold_bringup", "flywheel", "--device", "cpu", "--workers", "1"]
TINY = {
    "recipe": {"steps": 3, "batch": 8, "micro_batch": 8, "compile": False},
    "iterations": 2,
    "max_steps": 40,
    "round": {"full": 4, "rescue": 0},
    "simulators": 1,
}


def wait_for(condition, *processes):
    deadline_s = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline_s
        assert all(process.poll() is None for process in processes)
        time.sleep(0.02)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def job(strategy, seed=3, index=0):
    return Job(
        index=index, strategy=strategy, seed=seed, garment=garment_for_seed(seed), knobs=None
    )


def test_two_iterations_with_a_station_and_a_worker_killed_part_way(tmp_path):
    store = FolderStore(tmp_path / "<b>store")
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    shared = [*FLYWHEEL, "--store", str(store), "--out", tmp_path, "--role"]
    playing = tmp_path / "worker/playing"
    trainer = subprocess.Popen([*shared, "trainer", "--config", tmp_path / "tiny.yaml"])
    worker = subprocess.Popen([*shared, "worker"])
    try:
        wait_for((playing / "episodes/meta/info.json").exists, trainer, worker)
        ray = psutil.Process(worker.pid).children(recursive=True)
        listening = [c.laddr.ip for p in ray for c in p.net_connections() if c.status == "LISTEN"]
        worker.kill()
        worker.wait()
        assert listening
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)
        wait_for(lambda: all(map(is_gone, ray)))
        plan = json.loads((playing / "plan.json").read_text())
        before = [episode.outcome for episode in Dataset(playing / "episodes")]
        assert 0 < len(before) < 4

        write_episode(station_episode(), tmp_path / "bags/one")
        [bag] = upload_bags(store, tmp_path / "bags", grace_s=0)
        worker = subprocess.Popen([*shared, "worker"])
        assert (trainer.wait(120), worker.wait(60)) == (0, 0)
    finally:
        for process in (trainer, worker):
            process.kill()

    resumed = list(Dataset(store.fetch("episodes", plan["name"])))
    assert [each.outcome for each in resumed[: len(before)]] == before
    assert sorted(each.outcome.seed for each in resumed) == sorted(j["seed"] for j in plan["jobs"])
    ledger = versions.latest_ledger(store)
    assert (ledger.iteration, ledger.bags) == (2, (bag,))
    assert plan["name"] in ledger.batches
    for batch in ledger.batches.values():
        assert sum(attempts for _, attempts in batch.tallies.values()) == 4
    assert resolve(str(store)) == store.version(2)
    assert len({(store.version(n) / WEIGHTS_FILE).read_bytes() for n in range(3)}) == 3
    page = (tmp_path / "report.html").read_text()
    assert ("&lt;b&gt;store" in page, "<b>" in page, "<video" in page) == (True, False, True)


def test_the_watchdog_replaces_a_process_that_hangs_and_loses_no_job(tmp_path, caplog):
    store = FolderStore(tmp_path)
    changes = TINY | {"max_steps": 6, "patience_s": 6}
    versions.begin(store, SHIPPED, PRESETS["small"].updated(changes, "test"))
    tasks = [(job(Strategy.FULL, index=index), None) for index in range(3)]
    with closing(Fleet(1, "cpu")) as fleet:
        played = fleet.play(tasks, store.version(0), Ledger.of(store.version(0)))
        first = next(played)
        [stage] = [
            child
            for child in psutil.Process().children(recursive=True)
            if child.name().startswith("ray::Stage")
        ]
        stage.send_signal(signal.SIGSTOP)
        assert sorted(each.job.index for each in (first, *played)) == [0, 1, 2]
    assert "Restarting a rollout process" in caplog.text


@pytest.fixture(scope="module")
def stage():
    files, stage = {path.name: path.read_bytes() for path in SHIPPED.iterdir()}, Stage("cpu")

    def play(task, **changes):
        stage.load(
            files, PRESETS["small"].updated(changes, "test"), Rates(by_type={"pant_short": 0})
        )
        return stage.play([task])[0]

    return play


def stored(saved, moment, folder):
    """As a worker would come back to it."""
    snapshots = Snapshots(folder)
    snapshots.add("one", [each for each in saved if each.moment is moment][-1])
    [key] = snapshots.garments(moment)
    return snapshots.load(key)


def test_a_success_is_replayed_with_the_same_physics_and_other_looks(stage, tmp_path):
    first = stage((job(Strategy.FULL), None))
    again = stage((job(Strategy.SUCCESS_REPLAY), stored(first.saved, Moment.SUCCESS, tmp_path)))
    played, replayed = first.encoded.episode, again.encoded.episode
    assert (replayed.outcome.success, again.saved) == (True, [])
    np.testing.assert_array_equal(replayed.keypoints_m, played.keypoints_m[5:])
    assert np.isfinite(replayed.predictions).all()


def test_a_near_miss_is_replayed_and_the_policy_finishes_it(stage, tmp_path):
    short = stage((job(Strategy.FULL, 12), None), max_steps=150)
    saved = stored(short.saved, Moment.SEMI_SUCCESS, tmp_path)
    finished = stage((job(Strategy.SEMI_SUCCESS_REPLAY, 12), saved), retries=3).encoded.episode
    assert (short.encoded.episode.outcome.success, finished.outcome.success) == (False, True)
    np.testing.assert_allclose(finished.actions_rad[: len(saved.commands_rad)], saved.commands_rad)


def test_the_teacher_rescues_a_failure_and_the_policy_may_try_it_again(stage, tmp_path):
    failed = stage((job(Strategy.FULL, 7), None), level="hard", max_steps=100)
    saved = stored(failed.saved, Moment.FAILURE, tmp_path)
    rescued = stage((job(Strategy.RESCUE, 7), saved)).encoded.episode
    assert (rescued.outcome.success, rescued.intervention.all()) == (True, True)
    assert (failed.encoded.episode.keypoints_m == rescued.keypoints_m[0]).all(axis=(1, 2)).any()
    assert stage((job(Strategy.HARD_MINING, 7), saved), max_steps=20).encoded is None


def test_a_flywheel_plays_its_shares_of_standard_and_of_steady_looks():
    settings = PRESETS["medium"].updated({"level": "hard"}, "test")
    sceneries = list(map(settings.scenery, range(1000)))
    assert np.mean([each.level == "standard" for each in sceneries]) == pytest.approx(
        0.25, abs=0.04
    )
    assert np.mean([each.spread.redrawn for each in sceneries]) == pytest.approx(0.5, abs=0.04)


def test_a_rollout_process_plays_in_isaac_under_the_papers_augmentation(lehome):
    backend = {"robot": "isaac", "image_size": "64x48", "self_check": False}
    changes = TINY | {"backend": backend, "spread": LIGHT.model_dump(), "max_steps": 12}
    files, stage = {path.name: path.read_bytes() for path in SHIPPED.iterdir()}, Stage("cpu")
    stage.load(files, PRESETS["small"].updated(changes, "test"), Rates())
    [played] = stage.play([(job(Strategy.FULL), None)])
    assert (len(played.encoded.episode), played.encoded.image_shapes[0]) == (12, (48, 64, 3))
    np.testing.assert_allclose(played.encoded.episode.joints_rad[0], CHALLENGE_HOME_RAD, atol=0.03)
