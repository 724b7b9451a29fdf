"""The driver and stock LeRobot against emulated servos and cameras."""

import json
import threading
import time
from contextlib import closing, suppress

import numpy as np
import pytest

from fold_core.arm import HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.robot import JOINTS, disagreements
from fold_core.units import Units, normalised_to_radians
from fold_hw_so101 import cameras
from fold_hw_so101.arms import Arms
from fold_hw_so101.driver import Driver
from fold_hw_so101.emulator import servos
from fold_hw_so101.emulator.rig import PARK_RAD, EmulatedRig
from fold_hw_so101.leaders import Leaders
from fold_hw_so101.rig import Camera, Rig
from fold_hw_so101.safety import Mode

RED = np.tile(np.array([200, 30, 30], np.uint8), (48, 64, 1))
TICK_RAD = 2 / servos.TICKS_PER_RAD


class World(threading.Thread):
    """Joints that move at up to 5 rad/s, and a log of every goal that the servos were given."""

    def __init__(self, folder):
        super().__init__(daemon=True)
        self.emulated, self.joints_rad, self.log = EmulatedRig(folder, (64, 48)), PARK_RAD, []
        self.rig, self.ending = Rig.load(self.emulated.path), threading.Event()
        self.start()

    def run(self):
        began_s, frames = time.monotonic(), 0
        while not self.ending.wait(0.01):
            driven_rad = self.emulated.advance(self.joints_rad, 0.01)
            self.joints_rad = driven_rad.clip(self.joints_rad - 0.05, self.joints_rad + 0.05)
            if all(self.powered):
                self.log.append(
                    (time.monotonic(), [each.goal_rad for each in self.emulated.followers])
                )
            if frames < (time.monotonic() - began_s) * 30:
                self.emulated.show([RED] * 3)
                frames += 1

    @property
    def powered(self):
        return [servo.is_powered for servo in self.emulated.followers]

    def goals_since(self, time_s):
        return np.array([goal for when_s, goal in self.log if when_s >= time_s])

    def close(self):
        self.ending.set()
        self.join()
        self.emulated.close()


@pytest.fixture
def world(tmp_path):
    with closing(World(tmp_path)) as world:
        yield world


@pytest.fixture
def driver(world):
    with closing(Driver(world.rig)) as driver:
        deadline_s = time.monotonic() + 5
        while not all(feed.latest for feed in driver.cameras):  # commands are refused until then
            assert time.monotonic() < deadline_s
            time.sleep(0.01)
        yield driver


def sway(driver, seconds, centre_rad=PARK_RAD):
    """A sender that keeps both arms turning, whatever it is told."""
    ends_s = time.monotonic() + seconds
    while time.monotonic() < ends_s:
        driver.tick()
        with suppress(FoldbotError):
            driver.command(centre_rad + np.tile(np.eye(6)[0], 2) * np.sin(time.monotonic()), 0)
        time.sleep(0.05)


def test_stock_lerobot_lurches_to_a_stale_goal_on_these_servos(world):
    """The emulator reproduces the fault that the next test shows we avoid."""
    Arms("follower", world.rig.followers)._devices["left"].connect(calibrate=False)
    time.sleep(0.3)
    assert abs(world.joints_rad - PARK_RAD).max() > 0.5


def test_starting_moves_nothing_and_the_first_move_is_ramped(world, driver):
    sway(driver, 0.3)
    assert not any(world.powered)
    driver.arm()
    time.sleep(0.2)
    assert abs(world.goals_since(0) - PARK_RAD).max() < TICK_RAD
    np.testing.assert_allclose(driver.tick().joints_rad, PARK_RAD, atol=TICK_RAD)
    driver.command(HOME_RAD, 0)
    time.sleep(0.1)
    assert abs(world.joints_rad - PARK_RAD).max() == pytest.approx(0.04, abs=2 * TICK_RAD)
    assert world.emulated.servo("left_gripper").word(servos.MAX_TORQUE) == 500
    assert abs(driver.cameras[0].latest.pixels.astype(int) - RED).max() < 4


def test_a_garbled_reply_is_ridden_out_and_counted(world, driver):
    driver.arm()
    world.emulated.inject("garble", "left")
    sway(driver, 0.5)
    assert (driver.guard.mode, driver.bus_errors) == (Mode.ARMED, 1)
    assert np.ptp(world.goals_since(time.monotonic() - 0.25), axis=0).max() > 0


@pytest.mark.parametrize(
    ("fault", "target", "mode", "reason"),
    [
        ("silence", "right_elbow_flex", Mode.FAULT, "no answer from right_elbow_flex. "),
        ("unplug", "left", Mode.FAULT, "no answer from left_shoulder_pan, left_shoulder_lift"),
        ("freeze", "left_wrist", Mode.ARMED, ""),
    ],
)
def test_both_arms_hold_within_250_ms_and_resume_without_a_jump(
    world, driver, fault, target, mode, reason
):
    driver.arm()
    sway(driver, 0.6)
    assert np.ptp(world.goals_since(0), axis=0)[[0, 6]].min() > 0.01
    began_s = time.monotonic()
    world.emulated.inject(fault, target)
    sway(driver, 1.2)
    assert not np.ptp(world.goals_since(began_s + 0.25), axis=0).any()
    assert (driver.guard.mode, all(world.powered)) == (mode, True)
    assert driver.guard.reason.startswith(reason)

    world.emulated.inject("clear")
    driver.arm()
    resumed_s = time.monotonic()
    sway(driver, 0.6)
    assert np.ptp(world.goals_since(resumed_s), axis=0)[[0, 6]].min() > 0.01
    assert abs(np.diff(world.goals_since(0), axis=0)).max() <= 4.5 / 20 + TICK_RAD


def test_a_blocked_gripper_is_not_overloaded_and_an_alarm_comes_with_its_remedy(world, driver):
    driver.arm()
    world.emulated.inject("jam", "left_gripper")
    sway(driver, 3, PARK_RAD - np.eye(12)[5])
    assert not driver.state.alarms
    assert 0.1 < -driver.state.load[JOINTS.index("left_gripper")] < 0.25
    world.emulated.inject("overload", "left_gripper")
    driver.tick()
    assert (
        "left_gripper reports overload. Free it, support the arm, and switch" in driver.guard.reason
    )
    with pytest.raises(FoldbotError, match="overload"):
        driver.arm()
    world.emulated.inject("clear")
    driver.arm()
    assert all(world.powered)


def test_a_camera_that_was_given_up_is_reopened_at_the_next_start(world, driver):
    driver.cameras[0].close()
    world.emulated.inject("freeze", "top")
    with pytest.raises(FoldbotError, match="camera top"):
        driver.arm()
    assert not any(world.powered)
    world.emulated.inject("clear")
    driver.arm()
    assert driver.cameras[0].is_alive


def test_a_servo_that_restarts_is_a_fault(world, driver):
    driver.arm()
    world.emulated.servo("left_elbow_flex").registers[servos.TORQUE] = 0
    sway(driver, 0.6)
    assert driver.guard.reason.startswith("left_elbow_flex lost torque")


def test_arming_fails_if_the_alarms_cannot_be_read(world, driver):
    world.emulated.inject("overload", "left_gripper")
    world.emulated.inject("garble", "left")

    for _ in range(3):
        with pytest.raises(FoldbotError):
            driver.arm()

    assert not any(servo.registers[servos.TORQUE] for servo in world.emulated.followers)


@pytest.mark.parametrize("ending", ["stop", "close", "unplug the other arm", "silence a neighbour"])
def test_a_blocked_arm_stays_still_when_freed(world, driver, ending):
    driver.arm()
    world.emulated.inject("jam", "right_shoulder_pan")
    for _ in range(4):
        driver.tick()
        driver.command(PARK_RAD + 0.8 * np.eye(12)[6], 0)
        time.sleep(0.05)

    if ending in ("stop", "close"):
        getattr(driver, ending)()
    else:
        fault = ("unplug", "left") if "unplug" in ending else ("silence", "right_gripper")
        world.emulated.inject(*fault)
        while driver.guard.mode is Mode.ARMED:
            driver.tick()
    time.sleep(0.05)
    world.emulated.inject("clear")
    time.sleep(0.1)

    np.testing.assert_allclose(world.joints_rad, PARK_RAD, atol=TICK_RAD)
    assert all(world.powered)


def test_parking_needs_no_camera(world, driver):
    driver.cameras[0].close()
    world.emulated.inject("freeze", "top")

    driver.park()
    driver.wait()

    assert driver.guard.reason == "parked"


def test_torque_goes_off_only_at_the_park_pose(world, driver):
    driver.arm()
    driver.go_to(PARK_RAD + 0.3 * np.eye(12)[6])
    driver.wait()
    world.emulated.inject("jam", "right_shoulder_pan")
    driver.park()
    driver.wait()
    assert "right_shoulder_pan is blocked" in driver.guard.reason
    assert all(world.powered)
    world.emulated.inject("clear")
    driver.arm()
    driver.park()
    driver.wait()
    assert (driver.guard.reason, any(world.powered)) == ("parked", False)
    np.testing.assert_allclose(world.joints_rad, PARK_RAD, atol=0.02)


def test_a_holding_arm_is_never_let_go_by_closing_or_by_the_next_start(world):
    class Watched(bytearray):
        def __setitem__(self, where, value):
            super().__setitem__(where, value)
            torques.append(self[servos.TORQUE])

    torques, arms = [], Arms("follower", world.rig.followers)
    arms.connect()
    arms.engage()
    for servo in world.emulated.followers:
        servo.registers = Watched(servo.registers)
    arms.close()
    del arms
    with closing(Arms("follower", world.rig.followers)) as arms:
        arms.connect()
        arms.engage()
    assert set(torques) == {1}


def test_a_slow_camera_is_noticed_and_usb_cameras_are_asked_for_mjpg(world, driver):
    world.emulated.inject("slow", "top")
    time.sleep(2.2)
    slow, fine, _ = (feed.problem(time.perf_counter()) for feed in driver.cameras)
    assert "of 30 frames a second" in slow
    assert fine is None
    assert cameras.lerobot_camera(Camera(kind="usb", device="/dev/video0")).config.fourcc == "MJPG"


def test_leaders_track_gently_go_limp_survive_an_unplugging_and_park(world):
    def track(pose_rad, seconds):
        ends_s = time.monotonic() + seconds
        while time.monotonic() < ends_s:
            with suppress(FoldbotError):
                poses.append(leaders.tick(pose_rad))
            time.sleep(0.02)

    def powered():
        return {servo.is_powered for servo in world.emulated.leaders}

    poses, near_rad = [], PARK_RAD + 0.2 * np.eye(12)[0]
    with closing(Leaders(world.rig)) as leaders:
        world.emulated.move_leaders(PARK_RAD + 0.4 * np.eye(12)[10])
        assert disagreements(leaders.tick(None), PARK_RAD) == ["right_wrist_roll by +23 degrees"]
        track(near_rad, 0.9)
        np.testing.assert_allclose(poses[-1], near_rad, atol=0.01)
        assert (abs(np.diff(poses, axis=0)).max() < 0.2, powered()) == (True, {True})
        track(None, 0.1)
        assert powered() == {False}
        world.emulated.buses["leader", "left"].unplug()
        track(None, 0.6)
        with pytest.raises(FoldbotError, match="leader"):
            leaders.tick(None)
        world.emulated.inject("clear")
        track(near_rad, 1.4)
        assert powered() == {True}
        leaders.park()
    assert powered() == {False}
    np.testing.assert_allclose([s.angle_rad for s in world.emulated.leaders], PARK_RAD, atol=0.01)


def test_a_garbled_handshake_is_tried_again(world):
    world.emulated.inject("garble", "right")
    with closing(Arms("follower", world.rig.followers)) as arms:
        arms.connect()
        np.testing.assert_allclose(arms.read_rad(), PARK_RAD, atol=TICK_RAD)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_calibration_saved_on_windows_is_the_same_and_a_typo_is_named(world, tmp_path, encoding):
    pair, path = world.rig.followers, tmp_path / "follower_left.json"
    clean, text = Arms("follower", pair).calibration, path.read_text()
    path.write_text(text, encoding, newline="\r\n")
    assert Arms("follower", pair).calibration == clean
    path.write_text(text.replace("homing_offset", "homing_ofset", 1))
    with pytest.raises(FoldbotError, match=r"shoulder_pan: .*did you mean 'homing_offset'"):
        Arms("follower", pair)


def test_swapped_ports_and_bad_calibration_files_are_refused_with_the_remedy(world, tmp_path):
    pair = world.rig.followers

    def connect(**changes):
        with closing(Arms("follower", pair.updated(changes, "test"))) as arms:
            arms.connect()

    with pytest.raises(FoldbotError, match="two ports swapped"):
        connect(left=pair.right, right=pair.left)
    with pytest.raises(FoldbotError, match=r"other_left\.json is missing.*lerobot-calibrate"):
        connect(id="other")
    (tmp_path / "other_left.json").write_text("{")
    with pytest.raises(FoldbotError, match="unreadable"):
        connect(id="other")
    world.emulated.inject("silence", "left_wrist_flex")
    with pytest.raises(FoldbotError, match=r"left follower: no answer from wrist_flex\."):
        connect()
    assert not any(world.powered)


@pytest.mark.golden
def test_ticks_and_normalised_values_convert_as_the_papers_do(golden, world):
    cases = json.loads((golden / "learning/units.json").read_text())["cases"]
    world.ending.set()
    world.join()
    for case in (each for each in cases if each["kind"] == "ticks"):
        given, expected = case["input"], {k: np.array(v) for k, v in case["expected"].items()}
        with closing(Arms("follower", world.rig.followers)) as arms:
            arms.connect()
            for device in arms._devices.values():
                for joint in device.calibration.values():
                    joint.range_min, joint.range_max = given["range_min"], given["range_max"]
            for index, ticks in enumerate(given["ticks"]):
                for servo in world.emulated.followers:
                    servo.put(servos.POSITION, ticks)
                in_degrees, normalised = (
                    np.tile([expected[kind][index]] * 5 + [expected["range_0_100"][index]], 2)
                    for kind in ("degrees", "range_m100_100")
                )
                read_rad = arms.read_rad()
                np.testing.assert_allclose(
                    Units.DEGREES.from_radians(read_rad), in_degrees, atol=1e-5
                )
                converted_rad = normalised_to_radians(normalised, arms.range_rad)
                np.testing.assert_allclose(converted_rad, read_rad.clip(*arms.range_rad), atol=1e-6)
    [official] = (each for each in cases if each["kind"] == "normalised_to_sim")
    challenge_rad = np.radians(
        [[-110, -100, -100, -95, -160, -10] * 2, [110, 100, 90, 95, 160, 100] * 2]
    )
    converted_rad = normalised_to_radians(
        np.tile(official["input"]["normalised"], 2), challenge_rad
    )
    np.testing.assert_allclose(converted_rad[:, :6], official["expected"]["radians"], atol=1e-5)
