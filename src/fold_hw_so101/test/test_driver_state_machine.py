"""The driver on emulated servos, under random sequences of services, faults and commands.

The model knows only what was requested and what the servos' registers hold. Time is simulated,
except for the serial timeouts.
"""

import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from fold_core.arm import HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.robot import GRIPPERS, JOINTS, SIDES
from fold_hw_so101.collision import compute_clearances_m
from fold_hw_so101.driver import Driver
from fold_hw_so101.emulator import servos
from fold_hw_so101.emulator.rig import PARK_RAD, EmulatedRig
from fold_hw_so101.rig import Rig

TICK_S = 0.05
MAX_STEP_RAD = 4.5 * TICK_S
GENTLE_STEP_RAD = 0.8 * TICK_S
QUANTIZATION_RAD = 3 / servos.TICKS_PER_RAD
STILL_RAD = 0.02 + QUANTIZATION_RAD
SHORT_TIMEOUT_S = 0.002
ARM_JOINT_MASK = ~np.isin(np.arange(12), GRIPPERS)
TARGETS_RAD = {
    "home": HOME_RAD,
    "turned": HOME_RAD + np.tile([0.9, 0.3, -0.3, 0, 1, -0.6], 2),
    "under the table": np.tile([0, 0.9, 0.2, 0.6, 0, 0], 2),
    "crossed": np.array([1.2, 0.5, -0.6, 0.2, 0, 0, -1.2, 0.5, -0.6, 0.2, 0, 0]),
    "out of range": np.full(12, -9.0),
}
JOINT_NAMES = st.sampled_from(["left_shoulder_pan", "right_shoulder_lift", "left_gripper"])
TICK_COUNTS = st.sampled_from([1, 3, 8, 20, 44])


class FakeCamera:
    name = "top"
    is_alive = True
    latest = None
    is_frozen = False

    def age_s(self, now_s):
        return float(self.is_frozen)

    def close(self):
        pass


def make_writes_synchronous(client_bus, emulated_bus):
    """No servo acknowledges a sync write, so the test waits until the emulator has executed it."""
    executed = threading.Event()
    execute = emulated_bus._obey
    sync_write = client_bus.sync_write

    def execute_and_notify(servo_id, instruction, parameters):
        reply = execute(servo_id, instruction, parameters)
        if instruction == servos._SYNC_WRITE:
            executed.set()
        return reply

    def write_and_wait(*arguments):
        executed.clear()
        sync_write(*arguments)
        assert executed.wait(10)

    emulated_bus._obey = execute_and_notify
    client_bus.sync_write = write_and_wait


def shorten_expected_timeouts(client_bus, emulated_bus):
    """A read that is meant to time out does so quickly. No other does, even on a busy machine."""
    run_synchronized = client_bus._run_synchronized
    client_bus.default_timeout = SHORT_TIMEOUT_S * 1000

    def set_timeout_and_run(operation, motor_id):
        has_silent_servo = any(servo.is_silent for servo in emulated_bus.servos)
        is_faulty = has_silent_servo or emulated_bus.reply_delays_s
        client_bus._connected_bus.set_timeout(SHORT_TIMEOUT_S if is_faulty else 1)
        return run_synchronized(operation, motor_id)

    client_bus._run_synchronized = set_timeout_and_run


class DriverMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.rig = EmulatedRig(Path(self.directory.name), (64, 48))
        self.camera = FakeCamera()
        self.now_s = 0.0
        with mock.patch("fold_hw_so101.driver.open_cameras", return_value=[self.camera]):
            self.driver = Driver(Rig.load(self.rig.path), lambda: self.now_s)
        for side in SIDES:
            bus = self.driver.followers._devices[side].bus
            shorten_expected_timeouts(bus, self.rig.buses["follower", side])
            make_writes_synchronous(bus, self.rig.buses["follower", side])
        self.may_follow = False  # the operator has armed, and nothing has withdrawn that
        self.may_glide = False
        self.is_stopped = False
        self.is_parking = False
        self.accepted_s = None  # of the last command that could move the arms
        self.moved_s = -np.inf

    def teardown(self):
        self.driver.close()
        self.rig.close()
        self.directory.cleanup()

    @initialize(is_armed=st.sampled_from([True, True, True, False]))
    def start(self, is_armed):
        if is_armed:
            self.call_service("arm")
            assert self.may_follow

    @rule(name=st.sampled_from(["arm", "go_to_start", "park"]))
    def call_service(self, name):
        before = self.read_servos()
        try:
            getattr(self.driver, name)()
        except FoldbotError:
            pass
        else:
            assert name != "go_to_start" or not self.is_stopped
            self.is_parking = name == "park"
            self.may_follow = name != "park"
            self.may_glide |= name != "arm"
            self.is_stopped = False
            self.accepted_s = None
        after = self.check_transition(before, max_step_rad=0, may_enable_torque=True)
        is_enabled = after.has_torque & ~before.has_torque
        assert (abs(after.goal_rad - after.angle_rad)[is_enabled] <= QUANTIZATION_RAD).all()

    @rule()
    def stop(self):
        before = self.read_servos()
        self.driver.stop()
        self.may_follow = self.may_glide = self.is_parking = False
        self.is_stopped = True
        self.check_transition(before, max_step_rad=0)

    @rule(
        fault=st.sampled_from(["garble", "stray", "delay", "unplug"]), side=st.sampled_from(SIDES)
    )
    def inject_bus_fault(self, fault, side):
        if fault == "delay":
            self.rig.buses["follower", side].reply_delays_s.extend([2 * SHORT_TIMEOUT_S] * 3)
        else:
            self.rig.inject(fault, side)

    @rule(fault=st.sampled_from(["jam", "jam", "jam", "silence", "overload"]), joint=JOINT_NAMES)
    def inject_servo_fault(self, fault, joint):
        self.rig.inject(fault, joint)

    @rule()
    def freeze_camera(self):
        self.camera.is_frozen = True

    @rule()
    def clear_faults(self):
        self.camera.is_frozen = False
        self.rig.inject("clear")

    @rule()
    def suspend_process(self):
        self.now_s += 5
        self.may_glide = False

    @rule(tick_count=TICK_COUNTS)
    def wait(self, tick_count):
        for _ in range(tick_count):
            self.tick()

    @rule(
        pose=st.sampled_from(list(TARGETS_RAD)),
        tick_count=TICK_COUNTS,
        age_s=st.sampled_from([0, 0, 0, 0, 1]),
    )
    def send_commands(self, pose, tick_count, age_s):
        for _ in range(tick_count):
            self.tick()
            self.command(TARGETS_RAD[pose], age_s)

    @rule(
        pose=st.sampled_from(list(TARGETS_RAD)),
        joint=JOINT_NAMES,
        interruption=st.sampled_from(["stop", "pause"]),
    )
    def push_against_obstacle(self, pose, joint, interruption):
        """Single rules seldom line up into this sequence, which is what stores force."""
        self.call_service("arm")
        self.rig.inject("jam", joint)
        self.send_commands(pose, 12, 0)
        if interruption == "stop":
            self.stop()
        self.wait(8)

    @rule(pose=st.sampled_from(["under the table", "crossed"]))
    def command_collision(self, pose):
        """Nearby targets unlock the full speed, without which few runs reach a limit."""
        self.clear_faults()
        self.call_service("arm")
        for _ in range(40):
            self.tick()
            goal_rad = self.read_servos().goal_rad
            self.command(goal_rad + (TARGETS_RAD[pose] - goal_rad).clip(-0.2, 0.2), 0)

    def tick(self):
        self.now_s += TICK_S
        angle_rad = self.read_servos().angle_rad
        driven_rad = self.rig.advance(angle_rad, TICK_S)
        self.rig.advance(driven_rad.clip(angle_rad - 0.25, angle_rad + 0.25), 0)
        before = self.read_servos()
        reading = self.driver.tick()
        max_step_rad = GENTLE_STEP_RAD if self.may_glide else 0
        if self.may_follow and self.now_s - (self.accepted_s or -np.inf) < 0.6:
            max_step_rad = MAX_STEP_RAD  # a servo that missed the last command receives it now
        after = self.check_transition(before, max_step_rad)
        self.may_glide &= self.driver.guard.is_moving_to_pose
        if self.is_stopped and reading:
            assert (abs(after.goal_rad - after.angle_rad)[after.has_torque] <= STILL_RAD).all()

    def command(self, target_rad, age_s):
        if self.accepted_s is not None and self.now_s - self.accepted_s > 2 + 1e-6:
            self.may_follow = False
        may_move = self.may_follow and not self.camera.is_frozen and age_s < 0.15
        is_first_move = self.now_s - self.moved_s > 0.6 + TICK_S
        before = self.read_servos()
        with suppress(FoldbotError):
            self.driver.command(target_rad, age_s)
            assert may_move
            self.accepted_s = self.now_s
        after = self.check_transition(before, MAX_STEP_RAD if may_move else 0, target_rad)
        if is_first_move:
            assert abs(after.goal_rad - before.goal_rad).max() <= GENTLE_STEP_RAD + QUANTIZATION_RAD
        poses_rad = np.array([before.goal_rad, after.goal_rad])
        before_m, after_m = compute_clearances_m(self.driver.rig.geometry, poses_rad)
        if not any(servo.is_silent for servo in self.rig.followers):
            assert (after_m >= np.minimum(before_m, [-0.03, -0.03, -0.005]) - 0.003).all()

    def read_servos(self):
        followers = self.rig.followers
        return SimpleNamespace(
            goal_rad=np.array([servo.goal_rad for servo in followers]),
            angle_rad=np.array([servo.angle_rad for servo in followers]),
            has_torque=np.array([servo.is_powered for servo in followers]),
        )

    def check_transition(self, before, max_step_rad, target_rad=None, may_enable_torque=False):
        """A goal either approaches its joint, which moves nothing, or takes a requested step."""
        after = self.read_servos()
        error_rad = abs(after.goal_rad - after.angle_rad)
        previous_error_rad = abs(before.goal_rad - after.angle_rad)
        is_release = error_rad <= np.maximum(previous_error_rad + QUANTIZATION_RAD, STILL_RAD)
        step_rad = abs(after.goal_rad - before.goal_rad)
        is_requested = step_rad <= max_step_rad + QUANTIZATION_RAD
        if target_rad is not None:
            distance_rad = abs(after.goal_rad - target_rad)
            is_requested &= distance_rad <= abs(before.goal_rad - target_rad) + QUANTIZATION_RAD
        unexpected = after.has_torque & ~is_release & ~is_requested
        assert not unexpected.any(), np.array(JOINTS)[unexpected]
        if step_rad.any():
            self.moved_s = self.now_s
        assert may_enable_torque or not (after.has_torque & ~before.has_torque).any()
        if (before.has_torque & ~after.has_torque).any() and not may_enable_torque:
            assert self.is_parking
            assert abs(after.angle_rad - PARK_RAD)[ARM_JOINT_MASK].max() < 0.15 + QUANTIZATION_RAD
        return after


TestDriverMachine = DriverMachine.TestCase
TestDriverMachine.settings = settings(settings(), max_examples=20, stateful_step_count=20)
