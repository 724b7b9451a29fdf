"""Decides which messages belong to an attempt's bag. Time is passed in; ROS is not known here.

Topics arrive in no fixed order, so news of a start or an end can come after frames that it
concerns. Messages therefore wait in a buffer, and a command releases those up to its own stamp.
"""

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fold_core import topics
from fold_dagger.bag_writer import OUR_LABELS, BagWriter

EVERY_TICK = (*topics.IMAGES, topics.JOINT_STATES, topics.JOINT_COMMANDS)
# How long a message waits for its attempt or its command, and an ended attempt for late messages.
_TIMEOUT_S = 2.0


class _Message(NamedTuple):
    stamp_ns: int
    topic: str
    cdr: bytes
    arrived_s: float


class Saved(NamedTuple):
    bag: str
    lost_messages: int = 0
    error: str = ""


@dataclass
class _Take:
    bag: BagWriter
    start_ns: int
    end_ns: float = math.inf
    labels: dict[str, str] = field(default_factory=dict)  # not yet written
    ticks: int | None = None  # known once the attempt has ended
    deadline_s: float = math.inf
    last_status_ns: float = math.inf  # of the driver's command statuses; inf without a driver

    @property
    def is_complete(self) -> bool:
        has_last_status = self.last_status_ns >= self.end_ns
        return self.ticks is not None and not self.lost_messages and has_last_status

    @property
    def lost_messages(self) -> int:
        counts = [self.bag.counts[f"/{name}"] for name in EVERY_TICK]
        counts += filter(None, [self.bag.counts[f"/{topics.DRIVING}"]])  # only with DAgger
        return sum(max(0, (self.ticks or 0) - count) for count in counts)


def header_stamp_ns(cdr: bytes) -> int:
    """The stamp of a serialised message that begins with a header."""
    seconds, nanoseconds = struct.unpack_from("<iI" if cdr[1] & 1 else ">iI", cdr, 4)
    return int(seconds * 10**9 + nanoseconds)


class Recorder:
    def __init__(self, open_bag: Callable[[], BagWriter], report: Callable[[Saved], None]) -> None:
        """`report` is called once for each attempt, when its bag is saved or has failed."""
        self._open_bag, self._report = open_bag, report
        self._waiting: list[_Message] = []
        self._commanded_ns = 0
        self._take: _Take | None = None

    @property
    def is_recording(self) -> bool:
        return self._take is not None

    def receive(self, topic: str, cdr: bytes, now_s: float) -> None:
        self._waiting.append(_Message(header_stamp_ns(cdr), topic, cdr, now_s))
        if topic == topics.JOINT_COMMANDS:
            self._commanded_ns = max(self._commanded_ns, self._waiting[-1].stamp_ns)

    def start(self, stamp_ns: int, labels: Mapping[str, str]) -> None:
        self.close()
        commands = (each for each in self._waiting if each.topic == topics.JOINT_COMMANDS)
        self._commanded_ns = max((each.stamp_ns for each in commands), default=0)  # clocks go back
        try:
            self._take = _Take(self._open_bag(), stamp_ns)
            self._take.labels = {**OUR_LABELS, "ending": "interrupted", **labels}
        except OSError as error:
            self._report(Saved("", error=f"cannot create a bag: {error}"))

    def end(self, stamp_ns: int, ticks: int, labels: Mapping[str, str], now_s: float) -> None:
        if self._take:
            self._take.ticks, self._take.deadline_s = ticks, now_s + _TIMEOUT_S
            self._take.end_ns = stamp_ns
            self._take.labels.update(labels)

    def poll(self, now_s: float) -> None:
        """Call several times a second: writes what is due, and closes a bag that is complete."""
        self._write(now_s)
        # In lockstep, a tick waits for its command as long as the policy takes. Only that newest
        # tick is kept indefinitely, so memory is bounded when commands stop but frames do not.
        newest_ns = {message.topic: message.stamp_ns for message in self._waiting if self._take}
        self._waiting = [
            message
            for message in self._waiting
            if now_s - message.arrived_s < _TIMEOUT_S
            or message.stamp_ns == newest_ns.get(message.topic)
        ]

    def close(self) -> None:
        """Save the open bag as it stands."""
        self._write(math.inf)

    def _write(self, now_s: float) -> None:
        if (take := self._take) is None:
            return
        due = sorted(each for each in self._waiting if each.stamp_ns <= self._commanded_ns)
        self._waiting = [each for each in self._waiting if each.stamp_ns > self._commanded_ns]
        folder = str(take.bag.folder)
        try:
            if take.labels:
                take.bag.label(take.labels)
                take.labels = {}
            for message in due:
                if take.start_ns <= message.stamp_ns <= take.end_ns:
                    take.bag.write(f"/{message.topic}", message.stamp_ns, message.cdr)
                    if message.topic == topics.COMMAND_STATUS:
                        take.last_status_ns = message.stamp_ns
            take.bag.flush()
            if now_s < take.deadline_s and not take.is_complete:
                return
            take.bag.close()
            saved = Saved(folder, take.lost_messages)
        except OSError as error:
            take.bag.abandon()
            saved = Saved(folder, error=f"cannot write {folder}: {error.strerror}")
        self._take = None
        self._report(saved)
