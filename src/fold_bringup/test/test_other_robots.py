"""The graph with Isaac's worker and with someone else's simulator, and the standard services."""

import subprocess
import sys

import lehome_tools
import numpy as np
import yaml
from graph_tools import (
    PATIENCE_S,
    call,
    counts,
    folds_in_real_time,
    labels,
    launched,
    listen,
    spin_for,
    spin_until,
)
from simulation_interfaces import srv
from simulation_interfaces.msg import Result, SimulationState, SimulatorFeatures
from std_msgs.msg import Bool

from fold_msgs.msg import GarmentState

MAPPING = {
    "cameras": {"top": "/top/rgb", "left_wrist": "/left/rgb", "right_wrist": "/right/rgb"},
    "upside_down": ["top"],
    # The left arm's are the very names that foldbot uses, as Isaac Sim's defaults nearly are.
    "states": [
        {"topic": "/joint_states", "prefix": "left_"},
        {"topic": "/b/joint_states", "prefix": "right_"},
    ],
    "commands": [
        {"topic": "/joint_commands", "prefix": "left_"},
        {"topic": "/b/joint_command", "prefix": "right_"},
    ],
    "joints": {"left_Jaw": "left_gripper", "right_Jaw": "right_gripper"},
    "reset_service": "/reset_simulation",
    "state_service": "/set_simulation_state",
}


@folds_in_real_time
def test_the_shipped_policy_folds_in_a_simulator_that_knows_nothing_of_us(tmp_path, probe):
    (tmp_path / "stage.yaml").write_text(yaml.safe_dump(MAPPING))
    arguments = ("robot:=external", "checkpoint:=shipped", f"mapping:={tmp_path}/stage.yaml")
    command = [sys.executable, lehome_tools.HERE / "foreign_stage.py"]
    stage = subprocess.Popen(command)
    try:
        with launched(
            tmp_path, "sim", *arguments, "record:=true", f"bag_dir:={tmp_path}/bags"
        ) as launch:
            folded, commands = listen(probe, "folded", Bool), listen(probe, "b/joint_command")
            launch.wait_for("Ready. To fold")
            spin_until(probe, lambda: folded)
            assert (folded[-1].data, commands) == (False, [])
            assert call(probe, "fold/start").success
            spin_until(probe, lambda: sum(each.data for each in folded[-30:]) == 30)
            assert call(probe, "fold/folded").success
            launch.wait_for("Saved")
    finally:
        stage.terminate()
        stage.wait()
    [bag] = (tmp_path / "bags").iterdir()
    assert (labels(bag)["robot"], labels(bag)["ending"]) == ("external", "folded")
    assert min(counts(bag)) > 60


def test_isaac_folds_in_the_graph_and_is_paused_stepped_and_restarted(tmp_path, probe, lehome):
    def ask(name, kind, **fields):
        return call(probe, name, kind, **fields).result.result

    def set_state(state):
        return ask(
            "set_simulation_state", srv.SetSimulationState, state=SimulationState(state=state)
        )

    arguments = ("robot:=isaac", "home:=foldbot", "image_size:=256x192", "seed:=1000003")
    with launched(tmp_path, "sim", *arguments) as launch:
        states = listen(probe, "fold/garment_state", GarmentState)
        launch.wait_for("Ready. To fold")
        features = call(probe, "get_simulator_features", srv.GetSimulatorFeatures).features.features
        assert SimulatorFeatures.STEP_SIMULATION_MULTIPLE in features
        assert ask("step_simulation", srv.StepSimulation) == Result.RESULT_OPERATION_FAILED
        flat_m = states[-1].keypoints_m

        assert call(probe, "fold/start").success
        spin_until(probe, lambda: states[-1].steps > 10)
        assert set_state(SimulationState.STATE_PAUSED) == Result.RESULT_OK
        paused = call(probe, "get_simulation_state", srv.GetSimulationState).state.state
        spin_for(probe, 0.5)
        steps = states[-1].steps
        assert ask("step_simulation", srv.StepSimulation, steps=3) == Result.RESULT_OK
        spin_for(probe, 0.5)
        assert (paused, states[-1].steps) == (SimulationState.STATE_PAUSED, steps + 3)
        assert set_state(SimulationState.STATE_PLAYING) == Result.RESULT_OK
        launch.wait_for(": folded after")

        assert ask("reset_simulation", srv.ResetSimulation) == Result.RESULT_OK
        spin_until(probe, lambda: states[-1].steps == 0)
        np.testing.assert_allclose(states[-1].keypoints_m, flat_m, atol=0.01)

        assert call(probe, "fold/start").success
        spin_until(probe, lambda: states[-1].steps > 5)
        (lehome / "fault").write_text("nan")
        launch.wait_for(": not folded after")
        assert "Restarting the simulator: Isaac's physics diverged" in launch.log


def test_without_isaac_the_launch_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDBOT_LEHOME", str(tmp_path / "nowhere"))
    with launched(tmp_path, "sim", "robot:=isaac") as launch:
        assert launch.process.wait(PATIENCE_S) == 1
    assert "Install lehome-official/lehome-challenge" in launch.log
    assert "Traceback" not in launch.log
