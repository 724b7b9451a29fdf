"""The Isaac back end's own business: its installation, its faults, its looks and its protocol."""

import json
import shutil
import subprocess
import sys
from contextlib import closing, nullcontext

import numpy as np
import psutil
import pytest

from fold_core.arm import CHALLENGE_HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.garments import Split, garment_for_seed
from fold_core.success import Referee
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.isaac.installation import Installation
from fold_sim_bridge.isaac.link import Link
from fold_sim_bridge.isaac.simulator import IsaacSimulator
from fold_sim_bridge.scenery import HEAVY, Scenery, Spread
from fold_sim_bridge.simulator import SimulatorFaultError
from fold_sim_bridge.teacher import Teacher

SHORTS = garment_for_seed(3)


@pytest.fixture
def fault(lehome):
    yield (lehome / "fault").write_text
    (lehome / "fault").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def simulator(lehome):
    with closing(IsaacSimulator("32x24", official=True)) as opened:
        yield opened


def foldbot(*words):
    command = [sys.executable, "-m", "fold_bringup", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("command", ["eval", "collect", "flywheel"])
def test_without_isaac_a_command_says_what_to_install(command, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDBOT_LEHOME", str(tmp_path / "nowhere"))
    done = foldbot(command, "--robot", "isaac", "--out", tmp_path / "out")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "Install lehome-official/lehome-challenge" in done.stderr


def test_the_wrong_python_is_diagnosed_and_the_right_one_sees_none_of_ros(lehome):
    with pytest.raises(FoldbotError, match=r"is Python 3\.12, and Isaac Sim 5\.1 needs 3\.11"):
        Installation(lehome, sys.executable).check()
    installation = Installation.here()
    with pytest.raises(FoldbotError, match="lacks isaacsim, isaaclab, lehome"):
        Installation(lehome / "Assets", installation.python).check()
    seen = "import importlib.util as u; print(u.find_spec('rclpy'), u.find_spec('fold_msgs'))"
    said = subprocess.check_output([installation.python, "-c", seen], env=installation.variables())
    assert said.split() == [b"None", b"None"]
    assert "jazzy" not in installation.variables()["LD_LIBRARY_PATH"]


def test_the_worker_starts_without_a_display(lehome, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)

    with closing(Link(Installation.here(), "Pant_Short_Seen_0", (32, 24))) as link:
        assert link.is_open


@pytest.mark.parametrize(("version", "is_refused"), [("1.12.1", False), ("1.13.0", True)])
def test_a_warp_that_isaac_cannot_import_is_refused(lehome, tmp_path, version, is_refused):
    shutil.copytree(lehome, tmp_path, dirs_exist_ok=True)
    metadata = tmp_path / f"warp_lang-{version}.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Name: warp-lang\nVersion: {version}\n")
    refusal = pytest.raises(FoldbotError, match=r"1\.13\.0.*warp-lang==1\.12\.1")

    with refusal if is_refused else nullcontext():
        Installation(tmp_path, Installation.here().python).check()


@pytest.mark.parametrize(
    ("kind", "why"), [("hover", "from the table"), ("ghost", "could not lift")]
)
def test_physics_that_cannot_fold_fails_the_self_check(fault, kind, why):
    fault(kind)
    with pytest.raises(FoldbotError, match=why):
        Backend(robot="isaac", image_size="32x24").open()


@pytest.mark.parametrize(
    ("kind", "why"), [("hang", "said nothing"), ("crash", "PhysX has fallen"), ("nan", "diverged")]
)
def test_after_a_fault_a_reset_starts_a_new_worker(simulator, fault, kind, why, monkeypatch):
    simulator.reset(SHORTS, 0)
    before = simulator.garment_state().keypoints_m
    [worker] = [p for p in psutil.Process().children() if "fold_worker" in p.cmdline()]
    fault(kind)
    with monkeypatch.context() as patch:
        patch.setattr(Link, "patience_s", 0.3 if kind == "hang" else 60)
        with pytest.raises(SimulatorFaultError, match=why):
            simulator.step(CHALLENGE_HOME_RAD)
    assert not worker.is_running()
    simulator.reset(SHORTS, 0)
    np.testing.assert_allclose(simulator.garment_state().keypoints_m, before, atol=1e-4)


def test_the_official_checker_is_asked_as_often_as_the_challenge_asks_it(simulator):
    simulator.reset(SHORTS, 0)
    teacher, referee, agreed = Teacher(simulator.joints_rad()), Referee(), []
    for step in range(300):
        simulator.step(teacher.act(simulator.garment_state()))
        agreed += [step] * simulator.garment_state().verdict
        if not referee.done:
            referee.watch(simulator.garment_state(), simulator.joints_rad())
    assert set(np.diff(agreed)) == {50}
    assert (referee.success, referee.steps) == (True, agreed[0] + 1)


def test_garments_are_those_that_the_challenge_lists(lehome):
    def names(split, **options):
        return {Backend(robot="isaac", **options).garment(seed, split).name for seed in range(96)}

    seen, unseen = names(Split.SEEN), names(Split.UNSEEN)
    assert (len(seen), len(unseen)) == (40, 8)
    assert names(Split.SEEN, protocol="official") == seen | unseen


def test_augmentation_changes_the_stage_and_is_taken_off_again(simulator, lehome, caplog):
    def looks(spread, steps=0):
        (lehome / "looks.json").touch()
        simulator.reset(SHORTS, 1, scenery=Scenery(spread=spread))
        for _ in range(steps):
            simulator.step(CHALLENGE_HOME_RAD)
        found = json.loads((lehome / "looks.json").read_text())
        (lehome / "looks.json").unlink()
        return found

    def differences(first, second):
        changed = {name for name in first | second if first.get(name) != second.get(name)}
        return {name.rpartition("/")[2] for name in changed}

    more = {"texture_swap_chance": 0, "lab_remap_chance": 1, "roughness": 0.1, "base_yaw_deg": 2}
    spread, plain = HEAVY.updated(more, "test"), looks(Spread())
    cameras = [f"{name}_camera" for name in ("top", "left_wrist", "right_wrist")]
    flickering = {"Light.inputs:color", "colour.inputs:scale", "colour.inputs:bias"}
    assert differences(plain, painted := looks(spread)) == flickering | {
        *(
            f"{c}.{name}"
            for c in cameras
            for name in ("xformOp:translate", "xformOp:orient", "focalLength")
        ),
        *("Light.xformOp:orient", "colour.inputs:file", "bases"),
        *("surface.inputs:roughness", "surface.inputs:diffuseColor"),
    }
    assert differences(painted, looks(spread, 3)) == flickering | {"colour.inputs:file"}
    assert (looks(Spread()), caplog.text) == (plain, "")


def test_the_shipped_policy_folds_through_two_workers_though_one_diverges(fault, tmp_path):
    fault("nan")
    options = ["--home", "foldbot", "--image-size", "256x192", "--no-self-check", "--workers", 2]
    done = foldbot("eval", "--robot", "isaac", "--episodes", 4, *options, "--out", tmp_path)
    assert (done.returncode, "again: Isaac's physics diverged" in done.stderr) == (0, True), (
        done.stderr
    )
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["robot"], result["self_check"], result["attempts"]) == ("isaac", False, 4)
    assert result["folded"] >= 3
