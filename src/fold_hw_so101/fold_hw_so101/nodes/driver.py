"""The driver node. Configuring opens the hardware, and activating publishes it.

Neither moves anything: that takes the operator's /fold/start or /fold/arm.
"""

import json
import signal
import time
from collections.abc import Callable
from pathlib import Path

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.task import Future
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import String
from std_srvs.srv import Trigger

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.keys import Key, Keyboard
from fold_core.robot import CAMERAS
from fold_hw_so101.cameras import select_new_frames
from fold_hw_so101.command_sources import CommandSources
from fold_hw_so101.driver import Driver
from fold_hw_so101.nodes.diagnostics import Diagnostics
from fold_hw_so101.rig import Rig
from fold_hw_so101.safety import Mode
from fold_msgs.msg import CommandStatus, DriverState
from fold_ros import messages, qos
from fold_ros.body import Body
from fold_ros.running import every, received_signals, run, setting

_SUCCESS = TransitionCallbackReturn.SUCCESS
_CLOCK_JITTER_S = 0.001  # in turning one clock's time into the other's


class DriverNode(LifecycleNode):
    def __init__(self) -> None:
        super().__init__("driver")
        self._rig_path = setting(self, "rig", "", "The rig's YAML; empty for the user's default")
        with_dagger = setting(self, "dagger", False, "Space takes over, and only Esc stops")
        self._stop_keys = [Key.ESCAPE] if with_dagger else [Key.SPACE, Key.ESCAPE]
        self._driver: Driver | None = None
        self._is_active = False
        self._arrivals: list[Future] = []
        self._sources = CommandSources()
        self._published_s: dict[str, float] = {}
        self._read_s = 0.0
        self._state = DriverState()
        self._body, self._diagnostics = Body(self), Diagnostics(self)
        kinds = {
            **dict.fromkeys(topics.IMAGES, Image),
            **dict.fromkeys(topics.CAMERA_INFOS, CameraInfo),
            topics.JOINT_STATES: JointState,
            topics.KEYS: String,
            topics.COMMAND_STATUS: CommandStatus,
        }
        self._out = {
            name: self.create_publisher(kind, name, qos.EVERY_MESSAGE)
            for name, kind in kinds.items()
        }
        self._states = self.create_publisher(DriverState, topics.DRIVER_STATE, qos.LATCHED)
        self.create_subscription(JointState, topics.JOINT_COMMANDS, self._on_command, qos.FRESH)
        self._offer(topics.STOP, Driver.stop)
        self._offer(topics.ARM, self._arm)
        self._offer(topics.GO_TO_START, self._go_to_start, arrival_mode=Mode.ARMED)
        self._offer(topics.PARK, Driver.park, arrival_mode=Mode.WAITING)
        if setting(self, "autostart", True, "Configure and activate without being asked"):
            if self.trigger_configure() != _SUCCESS:
                raise SystemExit(1)  # on_configure has said why
            self.trigger_activate()
        self._keyboard = Keyboard.on_our_terminal()
        if self._keyboard:
            keys = " or ".join(key.title() for key in self._stop_keys)
            self.get_logger().info(f"{keys} stops the arms. Ctrl-C parks them and exits.")

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            self._driver = Driver(Rig.find(Path(self._rig_path) if self._rig_path else None))
        except Exception as error:  # noqa: BLE001 (rclpy would swallow it without a word)
            self.get_logger().error(str(error) if isinstance(error, FoldbotError) else repr(error))
            return TransitionCallbackReturn.FAILURE
        self._state.calibration = json.dumps(self._driver.followers.calibration)
        return _SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._driver
        self._timer = every(self, 1 / self._driver.rig.rate_hz, self._tick)
        self._is_active, self._diagnostics.driver = True, self._driver
        self._announce()
        return _SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        if self._driver and self._is_active:
            self._driver.stop("the driver was deactivated")
            self.destroy_timer(self._timer)
            self._is_active, self._diagnostics.driver = False, None
            self._announce()
        return _SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.on_deactivate(state)
        if self._driver:
            self._driver.close()
            self._driver = None
        return _SUCCESS

    on_shutdown = on_cleanup

    def destroy_node(self) -> None:
        """Only SIGINT is a clean exit. SIGTERM means that something else has gone wrong."""
        driver = self._driver
        if driver and driver.guard.is_enabled and set(received_signals) == {signal.SIGINT}:
            self.get_logger().info("Parking")
            driver.park()
            driver.wait(lambda: set(received_signals) != {signal.SIGINT} or self._stop_key())
        if driver:
            driver.close()
        if driver and driver.guard.goal_rad is not None:
            self.get_logger().warning(
                "The arms are holding, with torque on. To rest them: launch, then /fold/park"
            )
        if self._keyboard:
            self._keyboard.close()
        super().destroy_node()

    def _stop_key(self) -> bool:
        """A terminal can have only one reader, so the other keys are passed on from here."""
        pressed = self._keyboard.pressed() if self._keyboard else []
        for key in pressed:
            if key not in self._stop_keys:
                self._out[topics.KEYS].publish(String(data=key.value))
        return any(key in self._stop_keys for key in pressed)

    def _offer(
        self, name: str, act: Callable[[Driver], object], arrival_mode: Mode | None = None
    ) -> None:
        """Create a Trigger service. If `act` starts a move, `arrival_mode` is the mode in which
        that ends successfully, and the service responds only once it has ended.
        """

        async def serve(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            driver = self._driver
            try:
                if not (driver and self._is_active):
                    raise FoldbotError("the driver is not active")
                try:
                    act(driver)
                finally:
                    self._announce()
                if arrival_mode:
                    self._arrivals.append(arrival := Future(executor=self.executor))
                    mode, reason = await arrival
                    if mode is not arrival_mode:
                        raise FoldbotError(reason)
                response.success, response.message = True, driver.guard.reason or "armed"
            except FoldbotError as error:
                response.message = str(error)
            return response

        self.create_service(Trigger, name, serve, callback_group=ReentrantCallbackGroup())

    def _arm(self, driver: Driver) -> None:
        driver.arm()
        self._sources.expect(self._get_command_publishers())

    def _go_to_start(self, driver: Driver) -> None:
        driver.go_to_start()
        self._sources.forget_sender()

    def _get_command_publishers(self) -> dict[bytes, str]:
        return {
            bytes(info.endpoint_gid): f"{info.node_namespace.rstrip('/')}/{info.node_name}"
            for info in self.get_publishers_info_by_topic(topics.JOINT_COMMANDS)
        }

    def _check_sources(self, driver: Driver, command: JointState | None = None) -> None:
        if driver.guard.mode not in (Mode.ARMED, Mode.PAUSED):
            return
        conflict = self._sources.find_new_publisher(self._get_command_publishers())
        # A command that arrives during a move to a pose is refused, whoever sent it.
        if command and not conflict and not driver.guard.is_moving_to_pose:
            conflict = self._sources.find_new_sender(command.header.frame_id)
        if conflict:
            driver.stop(conflict, Mode.FAULT)

    def _on_command(self, command: JointState) -> None:
        if not (self._driver and self._is_active):
            return
        if self._stop_key():
            self._driver.stop()
        self._check_sources(self._driver, command)
        age_ns = self.get_clock().now().nanoseconds - messages.nanoseconds(command.header.stamp)
        status = CommandStatus(header=command.header, accepted=True)
        try:
            self._driver.command(messages.joints_of(command), age_ns / 1e9)
        except FoldbotError as error:
            status.accepted = False
            status.reason = str(error)
            self._diagnostics.refused_commands += 1
            self.get_logger().warning(f"Refused a command: {error}", throttle_duration_sec=2)
        self._out[topics.COMMAND_STATUS].publish(status)

    def _tick(self) -> None:
        driver, out = self._driver, self._out
        assert driver
        if self._stop_key():
            driver.stop()
        self._check_sources(driver)
        # First, so that none is newer than the joints.
        frames = {feed.name: feed.latest for feed in driver.cameras}
        reading = driver.tick()
        self._announce()
        if reading is None:
            return
        self._diagnostics.ticks_s.append(reading.read_s)
        ahead_ns = self.get_clock().now().nanoseconds - time.perf_counter_ns()

        def stamp_ns(time_s: float) -> int:
            return ahead_ns + round(time_s * 1e9)

        # A frame that just missed the last tick must not be stamped into it: a bag would then pair
        # that tick's command with a frame that the policy never saw.
        earliest_s, self._read_s = self._read_s + _CLOCK_JITTER_S, reading.read_s
        head = messages.header(stamp_ns(reading.read_s))
        out[topics.JOINT_STATES].publish(messages.joints_message(reading.joints_rad, head))
        stale_before_s = reading.read_s - driver.rig.limits.frame_age_s
        for name, frame in select_new_frames(frames, self._published_s, stale_before_s).items():
            self._published_s[name] = frame.captured_s
            captured_ns = stamp_ns(max(frame.captured_s, earliest_s))
            captured = messages.header(captured_ns, f"{name}_camera_optical")
            image = messages.image_message(frame.pixels, captured)
            out[topics.IMAGES[CAMERAS.index(name)]].publish(image)
            info = CameraInfo(header=captured, width=image.width, height=image.height)
            out[topics.CAMERA_INFOS[CAMERAS.index(name)]].publish(info)
        self._body.publish(reading.joints_rad, head)

    def _announce(self) -> None:
        assert self._driver
        guard, state = self._driver.guard, self._state
        if (state.mode, state.reason) != (guard.mode, guard.reason):
            state.mode, state.reason = guard.mode.value, guard.reason
            self._states.publish(state)
            if guard.mode is Mode.FAULT:
                self.get_logger().error(f"Holding both arms: {guard.reason}")
            else:
                self.get_logger().info(f"Arms: {guard.reason or guard.mode}")
        while self._arrivals and not guard.is_moving_to_pose:
            self._arrivals.pop().set_result((guard.mode, guard.reason))


def main() -> None:
    run(DriverNode)
