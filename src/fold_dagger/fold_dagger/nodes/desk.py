"""The operator's side of the DAgger node: keys and pedals in, the console out."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from rclpy.node import Node
from rclpy.task import Future
from std_msgs.msg import String, UInt32
from std_srvs.srv import Trigger

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.keys import Key, Keyboard
from fold_dagger.console import Screen, Status, who_drives
from fold_dagger.handover import Handover
from fold_dagger.pedals import Pedals
from fold_msgs.msg import Prediction, Recording
from fold_ros import messages, qos
from fold_ros.running import every, setting

_POLL_S, _DRAW_S = 0.02, 0.2
# A held key repeats and a pedal bounces. Neither may end an attempt and then discard it.
_REPEAT_S = 0.7
_CALLED = (
    topics.START,
    topics.STOP,
    topics.FOLDED,
    topics.NOT_FOLDED,
    topics.DISCARD,
    topics.UNDO_DISCARD,
)


class Desk:
    def __init__(self, node: Node, handover: Handover, give: Callable[[bool], str]) -> None:
        self.status = Status()
        self._logger, self._handover, self._give = node.get_logger(), handover, give
        pedals = setting(node, "pedals", "", "Their device in /dev/input/by-id, if there are any")
        reads_keys = setting(node, "reads_keys", True, "Unless a driver passes them on")
        self._inputs: list[Keyboard | Pedals] = (
            [Pedals(Path(pedals).expanduser())] if pedals else []
        )
        if reads_keys and (keyboard := Keyboard.on_our_terminal()):
            self._inputs.append(keyboard)
        self._screen = Screen.on_our_terminal()
        self._clients = {name: node.create_client(Trigger, name) for name in _CALLED}
        self._pressed_s = dict.fromkeys(Key, -math.inf)
        self._has_discarded, self._logged = False, ""
        node.create_subscription(String, topics.KEYS, self._on_key, qos.EVERY_MESSAGE)
        node.create_subscription(Prediction, topics.PREDICTION, self._on_prediction, qos.FRESH)
        node.create_subscription(Recording, topics.RECORDING, self._on_recording, qos.LATCHED)
        node.create_subscription(UInt32, topics.BAGS_KEPT, self._on_kept, qos.LATCHED)
        every(node, _POLL_S, self._poll)
        every(node, _DRAW_S, self._draw)

    def close(self) -> None:
        for part in filter(None, (*self._inputs, self._screen)):
            part.close()

    def _on_key(self, key: String) -> None:
        if key.data in Key:
            self._press(Key(key.data))

    def _on_prediction(self, message: Prediction) -> None:
        had_dropped = self.status.has_dropped
        self.status.hear(messages.prediction_of(message), time.monotonic())
        if self.status.has_dropped and not had_dropped and not self._handover.human:
            self._logger.warning(f"Predicted success fell from {self.status.value.peak:.0%}")

    def _on_recording(self, report: Recording) -> None:
        self._has_discarded = False
        self.status.news = report.error or (report.bag and f"Saved {Path(report.bag).name}")

    def _on_kept(self, count: UInt32) -> None:
        self.status.saved = count.data

    def _poll(self) -> None:
        for source in list(self._inputs):
            try:
                for key in source.pressed():
                    self._press(key)
            except FoldbotError as error:  # the operator can no longer take over as they expect
                self._inputs.remove(source)
                self._logger.error(str(error))
                self._call(topics.STOP)

    def _press(self, key: Key) -> None:
        now_s, handover = time.monotonic(), self._handover
        is_repeat, self._pressed_s[key] = now_s - self._pressed_s[key] < _REPEAT_S, now_s
        if key is Key.ESCAPE:
            handover.hold(resting=False)
            self._call(topics.STOP)
        elif is_repeat:
            return
        elif key is Key.SPACE:
            try:
                self._give(not handover.human or handover.needs_confirmation)
            except FoldbotError as error:
                self.status.news = str(error)
        elif handover.in_attempt or handover.preparing:
            self._call(topics.FOLDED if key is Key.RIGHT else topics.NOT_FOLDED)
        elif key is Key.RIGHT:
            self._call(topics.START)
        else:
            self._call(topics.UNDO_DISCARD if self._has_discarded else topics.DISCARD)

    def _call(self, name: str) -> None:
        def on_answer(answer: Future) -> None:
            self.status.news = answer.result().message
            if answer.result().success and name in (topics.DISCARD, topics.UNDO_DISCARD):
                self._has_discarded = name == topics.DISCARD

        if self._clients[name].service_is_ready():
            self._clients[name].call_async(Trigger.Request()).add_done_callback(on_answer)
        else:
            self.status.news = f"nothing serves {name} yet"

    def _draw(self) -> None:
        if self._screen:
            self._screen.draw(self.status.lines(self._handover, time.monotonic()))
            return
        said = "; ".join(filter(None, (who_drives(self._handover), self._handover.obstacle)))
        if said != self._logged:
            self._logger.info(said.capitalize())
            self._logged = said
