"""The life of a node's process."""

import gc
import logging
import signal
import sys
from collections.abc import Callable

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.callback_groups import CallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidParameterTypeException
from rclpy.experimental import EventsExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.timer import Timer
from std_srvs.srv import Trigger

from fold_core.errors import FoldbotError
from fold_core.processes import signal_when_orphaned

received_signals: list[int] = []  # by this process, so that a node can tell why it is ending


def run(make_node: Callable[[], Node]) -> None:
    """Spin until a terminating signal or SystemExit. The node's `destroy_node` is always called."""
    exit_signals = [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        exit_signals.append(signal.SIGHUP)
    # Raising from a handler could cut a write short; Ctrl-C can also arrive twice.
    for number in exit_signals:
        signal.signal(number, lambda received, _: received_signals.append(received))
    signal_when_orphaned(signal.SIGTERM)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fold_policy").setLevel(logging.INFO)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node, executor = None, EventsExecutor()
    try:
        node = make_node()
        executor.add_node(node)
        gc.freeze()  # or a full collection walks every imported module in the middle of a tick
        while not received_signals:
            executor.spin_once(timeout_sec=0.1)
    except FoldbotError as error:
        sys.exit(f"error: {error}")
    finally:
        if node:
            node.destroy_node()
        # Python drops its handlers as it exits, before DDS has deleted its shared-memory files.
        for number in exit_signals:
            signal.signal(number, signal.SIG_IGN)
        rclpy.shutdown()


def setting[T](node: Node, name: str, default: T, description: str) -> T:
    """Declare a parameter that is read once, at start-up, and so cannot be set later."""
    descriptor = ParameterDescriptor(description=description, read_only=True)
    try:
        value: T = node.declare_parameter(name, default, descriptor).value
    except InvalidParameterTypeException as error:
        raise FoldbotError(f"{node.get_name()}: {error}") from None
    return value


def every(
    node: Node, period_s: float, act: Callable[[], object], group: CallbackGroup | None = None
) -> Timer:
    """A node's own timers follow the date, and stop for an hour if that is set back an hour."""
    return node.create_timer(period_s, act, group, Clock(clock_type=ClockType.STEADY_TIME))


def offer(node: Node, name: str, act: Callable[[], str]) -> None:
    """A Trigger service. It answers with what `act` returns, or fails with its FoldbotError."""

    def serve(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        try:
            response.message, response.success = act(), True
        except FoldbotError as error:
            response.message = str(error)
        return response

    node.create_service(Trigger, name, serve)
