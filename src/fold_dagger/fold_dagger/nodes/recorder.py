"""The recorder node: one bag for each attempt. It stores messages without decoding them."""

import functools
import json
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from rclpy.node import Node
from rclpy.serialization import deserialize_message
from rosidl_runtime_py.utilities import get_message
from std_msgs.msg import UInt32

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_dagger.bag_writer import BagWriter
from fold_dagger.message_types import RECORDED, recorded_kinds
from fold_dagger.recording import Recorder, Saved
from fold_dagger.shelf import Shelf
from fold_msgs.msg import EpisodeEvent, Recording
from fold_ros import messages, qos
from fold_ros.callbacks import spin_while
from fold_ros.running import every, offer, run, setting

_POLL_S = 0.1
_SHUTDOWN_TIMEOUT_S = 2.0


class RecorderNode(Node):
    def __init__(self) -> None:
        super().__init__("recorder")
        folder = setting(self, "bag_dir", "bags", "Where bags go")
        self._folder, self._kinds = Path(folder).expanduser().resolve(), recorded_kinds()
        self._recorder, self._shelf = Recorder(self._open_bag, self._report), Shelf()
        self._reports = self.create_publisher(Recording, topics.RECORDING, qos.LATCHED)
        self._kept = self.create_publisher(UInt32, topics.BAGS_KEPT, qos.LATCHED)
        self._unheard = {*topics.IMAGES, topics.JOINT_STATES}
        self._is_ready = False
        for topic, name in RECORDED.items():
            receive = functools.partial(self._receive, topic)
            self.create_subscription(get_message(name), topic, receive, qos.EVERY_MESSAGE, raw=True)
        offer(self, topics.DISCARD, functools.partial(self._rearrange, self._shelf.discard))
        offer(self, topics.UNDO_DISCARD, functools.partial(self._rearrange, self._shelf.undo))
        every(self, _POLL_S, self._poll)

    def destroy_node(self) -> None:
        """The executor ends the attempt on the same signal. Wait for that, to label the bag."""
        spin_while(self, lambda: self._recorder.is_recording, _SHUTDOWN_TIMEOUT_S)
        self._recorder.close()
        super().destroy_node()

    def _open_bag(self) -> BagWriter:
        name = f"{datetime.now().astimezone():%Y-%m-%d_%H-%M-%S_%f}"
        return BagWriter(self._folder / name, self._kinds)

    def _report(self, saved: Saved) -> None:
        if saved.error:
            self.get_logger().error(saved.error)
        else:
            lost = f", without {saved.lost_messages} lost messages" if saved.lost_messages else ""
            self.get_logger().info(f"Saved {saved.bag}{lost}")
            self._shelf.kept.append(Path(saved.bag))
            self._kept.publish(UInt32(data=len(self._shelf.kept)))
        self._reports.publish(Recording(**saved._asdict()))

    def _rearrange(self, move: Callable[[], str]) -> str:
        if self._recorder.is_recording:
            raise FoldbotError("an attempt is being recorded: end it first")
        self.get_logger().info(done := move())
        self._kept.publish(UInt32(data=len(self._shelf.kept)))
        return done

    def _receive(self, topic: str, cdr: bytes) -> None:
        self._unheard.discard(topic)
        if topic == topics.EVENTS:
            event = deserialize_message(cdr, EpisodeEvent)
            stamp_ns, details = messages.nanoseconds(event.header.stamp), json.loads(event.details)
            labels = {k: v if isinstance(v, str) else json.dumps(v) for k, v in details.items()}
            if event.kind == EpisodeEvent.STARTED:
                self._recorder.start(stamp_ns, labels)
            else:
                self._recorder.end(stamp_ns, event.ticks, labels, time.monotonic())
        self._recorder.receive(topic, cdr, time.monotonic())

    def _poll(self) -> None:
        self._recorder.poll(time.monotonic())
        if not self._is_ready and not self._unheard and self.count_publishers(topics.EVENTS):
            self._is_ready = True
            self._reports.publish(Recording())


def main() -> None:
    run(RecorderNode)
