"""Reads a bag, ours or anyone's, as ticks on an exact grid. It needs no ROS.

A tick takes the latest usable message of each camera and joint, so never one from its future.
"""

import functools
import heapq
import itertools
import statistics
import struct
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.name_map import JointTopic, NameMap
from fold_core.pixels import check_image, rgb_pixels
from fold_core.robot import CAMERAS, JOINTS
from fold_core.units import Units
from fold_dagger.bag_clock import TopicTimes, assign_times
from fold_dagger.bag_storage import BagStorage, StoredMessage, open_storage, read_labels
from fold_dagger.bag_writer import FORMAT_LABEL, FORMAT_VERSION
from fold_dagger.message_types import RECORDED, deserialize_message, has_sample_stamp
from fold_dagger.recording import header_stamp_ns

MAX_DURATION_S = 2 * 3600
_STALE_TICKS = 2.25  # one dropped message is no gap
_NS_PER_S = 10**9
_RATE_SAMPLE_COUNT = 61
_APPLIES_TO_OURS = {"upside_down", "rate_hz", "garment_type", "success"}
_EXTRAS = (topics.DRIVING, topics.PREDICTION, topics.GARMENT_STATE, topics.COMMAND_STATUS)


@dataclass(frozen=True)
class TimedMessage:
    topic: str
    time_ns: int
    message: Any


@dataclass(frozen=True)
class JointSample:
    """One joint's (offset_ns, position) waypoints, in the bag's units. A JointState has one."""

    topic: str
    time_ns: int
    waypoints: Sequence[tuple[int, float]]

    @property
    def end_ns(self) -> int:
        return self.time_ns + self.waypoints[-1][0]

    def get_position(self, time_ns: int) -> float:
        """Return the first waypoint that is not yet due at `time_ns`, or else the last."""
        elapsed_ns = time_ns - self.time_ns
        pending = (position for offset_ns, position in self.waypoints if offset_ns > elapsed_ns)
        return next(pending, self.waypoints[-1][1])


@dataclass(frozen=True)
class BadMessage:
    topic: str
    time_ns: int
    cause: str


@dataclass(frozen=True)
class _Latest:
    """The latest usable data at one time. Updates copy it, so earlier ticks stay valid."""

    messages: dict[str, TimedMessage] = field(default_factory=dict)  # by camera or extra topic
    states: dict[str, JointSample] = field(default_factory=dict)  # by joint
    commands: dict[str, JointSample] = field(default_factory=dict)
    failures: dict[str, BadMessage] = field(default_factory=dict)  # until a usable message follows


@dataclass(frozen=True)
class Tick:
    bag: "Bag"
    time_ns: int
    latest: _Latest

    def images(self) -> list[np.ndarray]:
        frames = [rgb_pixels(self.latest.messages[topic].message) for topic in self.bag.cameras]
        return self.bag.names.upright(frames)

    def joints_rad(self) -> np.ndarray:
        return self._to_radians(self.latest.states)

    def command_rad(self) -> np.ndarray:
        return self._to_radians(self.latest.commands)

    def extra(self, topic: str) -> Any:
        """The latest message on one of foldbot's own topics, or None."""
        timed = self.latest.messages.get(self.bag.extras.get(topic, ""))
        return timed and timed.message

    def is_stale(self, message_time_ns: int) -> bool:
        return self.time_ns - message_time_ns > _STALE_TICKS * _NS_PER_S / self.bag.rate_hz

    def _to_radians(self, samples: dict[str, JointSample]) -> np.ndarray:
        positions = np.array([samples[joint].get_position(self.time_ns) for joint in JOINTS])
        return (self.bag.names.units or Units.RADIANS).to_radians(positions)


def _find_topic_joints(
    sources: Sequence[JointTopic], samples: dict[str, JointSample], topic: str
) -> set[str]:
    """Return the joints that `topic` may carry: those that no other topic has supplied."""
    if all(source.topic != topic for source in sources):
        return set()
    return {joint for joint in JOINTS if joint not in samples or samples[joint].topic == topic}


class Bag:
    def __init__(self, path: Path, names: NameMap | None = None) -> None:
        self.path = path
        self.names = (names or NameMap()).for_source(path, path.parent)
        self.labels = read_labels(path)
        self.is_ours = FORMAT_LABEL in self.labels
        if self.is_ours and self.labels[FORMAT_LABEL] != FORMAT_VERSION:
            raise FoldbotError(f"{path} is from a newer foldbot: upgrade to read it")
        if self.is_ours:  # a mapping that was written for the other bags in its directory
            self.names = NameMap(**self.names.model_dump(include=_APPLIES_TO_OURS))
        rate_label = self.labels.get("rate_hz") if self.is_ours else None
        rate_hz = self.names.rate_hz or NameMap.parse({"rate_hz": rate_label}, path).rate_hz
        self.bad_messages: list[BadMessage] = []  # filled as `ticks` is iterated
        self.rejected_stamp_topics: list[str] = []
        self._times_ns: dict[str, np.ndarray] = {}  # by topic, in storage order
        with open_storage(path) as storage:
            self.counts = storage.counts
            self._kinds = storage.kinds
            self._find_topics()
            duration_ns = storage.indexed_duration_ns
            # Our recorder logs each message at its stamp, so its bags need no scan.
            is_index_enough = self.is_ours and rate_hz
            if not is_index_enough or not duration_ns or duration_ns > MAX_DURATION_S * _NS_PER_S:
                duration_ns = self._scan_times(storage)
        self.duration_s = duration_ns / _NS_PER_S
        if self.duration_s > MAX_DURATION_S:
            raise FoldbotError(
                f"{path} spans {self.duration_s / 3600:.1f} hours, and an attempt may span "
                f"{MAX_DURATION_S // 3600}. Did its clock jump?"
            )
        self.rate_hz = rate_hz or self._estimate_camera_rate_hz()

    def ticks(self) -> Iterator[Tick]:
        """The grid starts half a tick after the first moment, so jitter skips and repeats none."""
        moments = self._read_moments()
        start_ns, previous = next(moments)
        time_ns = start_ns
        half_ticks = itertools.count(1, 2)
        grid = (start_ns + count * _NS_PER_S // (2 * self.rate_hz) for count in half_ticks)
        tick_ns = next(grid)
        for time_ns, latest in moments:
            while tick_ns < time_ns:
                yield Tick(self, tick_ns, previous)
                tick_ns = next(grid)
            previous = latest
        reach_ticks = 1 if self.is_ours else 0.501  # our last command counts even if it came early
        if tick_ns - time_ns < reach_ticks * _NS_PER_S / self.rate_hz:
            yield Tick(self, tick_ns, previous)

    def _read_moments(self) -> Iterator[tuple[int, _Latest]]:
        """Yield the state after each batch of messages, from the first at which it is complete.

        Our bags advance a command at a time, which keeps it with the observation that it answered.
        """
        latest = _Latest()
        initial_commands: dict[str, JointSample] = {}
        start_ns = None
        self.bad_messages = []

        def get_batch_key(message: StoredMessage) -> tuple[str, int]:
            """Once the grid has started, all that precedes one tick is applied at once."""
            if start_ns is None or self.is_ours:
                return "time", message.log_time_ns
            half_ticks_ns = 2 * self.rate_hz * (message.log_time_ns - start_ns)
            return "tick", (half_ticks_ns + _NS_PER_S - 1) // (2 * _NS_PER_S)

        for _, group in itertools.groupby(self._read_messages(), get_batch_key):
            batch = list(group)
            time_ns = batch[-1].log_time_ns
            latest = self._apply_batch(latest, batch)
            if self.is_ours and all(item.topic != self.commands[0].topic for item in batch):
                continue
            if start_ns is None:
                has_images = latest.messages.keys() >= set(self.cameras)
                if not (has_images and len(latest.states) == len(JOINTS) and latest.commands):
                    continue
                start_ns = time_ns
                # Until its first command, a controller holds a joint where it is.
                initial_commands = {
                    joint: replace(sample, topic=self.commands[0].topic, time_ns=time_ns)
                    for joint, sample in latest.states.items()
                }
            yield time_ns, replace(latest, commands=initial_commands | latest.commands)
        self._check_complete(latest)
        if not initial_commands:
            raise FoldbotError(f"{self.path} has no moment with all of {', '.join(self.needed)}")

    def _read_messages(self) -> Iterator[StoredMessage]:
        """Yield messages at their assigned times and in that order, buffering early ones."""
        with open_storage(self.path) as storage:
            messages = storage.read_messages(self._used_topics)
            if not self._times_ns:
                yield from messages
                return
            times_ns = {topic: iter(values) for topic, values in self._times_ns.items()}
            due_times_ns = iter(np.sort(np.concatenate(list(self._times_ns.values()))))
            due_ns = next(due_times_ns)
            pending: list[tuple[int, int, str, bytes]] = []
            for index, (topic, _, data) in enumerate(messages):
                heapq.heappush(pending, (int(next(times_ns[topic])), index, topic, data))
                while pending and pending[0][0] == due_ns:
                    time_ns, _, due_topic, due_data = heapq.heappop(pending)
                    yield StoredMessage(due_topic, time_ns, due_data)
                    due_ns = next(due_times_ns, None)

    def _apply_batch(self, latest: _Latest, batch: Sequence[StoredMessage]) -> _Latest:
        """Decode each topic from its newest message back, and skip those that are superseded."""
        for topic in dict.fromkeys(message.topic for message in batch):
            missing_states = _find_topic_joints(self.states, latest.states, topic)
            missing_commands = _find_topic_joints(self.commands, latest.commands, topic)
            updates = []
            for message in reversed(batch):
                if message.topic == topic:
                    updates.append(update := self._decode_message(message))
                    missing_states -= update.states.keys()
                    missing_commands -= update.commands.keys()
                    if not (update.failures or missing_states or missing_commands):
                        break
            for update in reversed(updates):
                self.bad_messages += update.failures.values()
                failures = {name: bad for name, bad in latest.failures.items() if name != topic}
                latest = _Latest(
                    messages=latest.messages | update.messages,
                    states=latest.states | update.states,
                    commands=latest.commands | update.commands,
                    failures=failures | update.failures,
                )
        return latest

    def _decode_message(self, stored: StoredMessage) -> _Latest:
        topic, time_ns, data = stored
        try:
            message = deserialize_message(data, self._kinds[topic])
            if topic in self.cameras:
                if not hasattr(message, "format") and not hasattr(message, "encoding"):
                    raise FoldbotError(f"{self._kinds[topic].name} is not an image type")
                check_image(message)
            return _Latest(
                messages={topic: TimedMessage(topic, time_ns, message)},
                states=self._read_joint_samples(self.states, topic, time_ns, message),
                commands=self._read_joint_samples(self.commands, topic, time_ns, message),
            )
        except FoldbotError as error:
            return _Latest(failures={topic: BadMessage(topic, time_ns, str(error))})

    def _read_joint_samples(
        self, sources: Sequence[JointTopic], topic: str, time_ns: int, message: Any
    ) -> dict[str, JointSample]:
        samples = {}
        for source in sources:
            if source.topic == topic:
                for joint, waypoints in self.names.read_waypoints(source, message).items():
                    samples[joint] = JointSample(topic, time_ns, waypoints)
        return samples

    def _check_complete(self, latest: _Latest) -> None:
        """Raise if, by the end of the bag, a camera or a joint has had no usable message."""
        for topic in self.needed:
            if topic not in latest.messages:
                cause = next(bad.cause for bad in self.bad_messages if bad.topic == topic)
                raise FoldbotError(f"{self.path} has no usable message on {topic}: {cause}")
        for sources, samples in ((self.states, latest.states), (self.commands, latest.commands)):
            if missing := [joint for joint in JOINTS if joint not in samples]:
                source_topics = [source.topic for source in sources]
                names = [
                    name
                    for source in sources
                    for name in self.names.read_names(source, latest.messages[source.topic].message)
                ]
                causes = [bad.cause for bad in self.bad_messages if bad.topic in source_topics]
                advice = f"It names {', '.join(names) or 'none'}; a mapping can rename joints"
                raise FoldbotError(
                    f"{self.path}, {', '.join(source_topics)}: no position for "
                    f"{', '.join(missing)}. {'. '.join([*causes[:1], advice])}"
                )

    def _scan_times(self, storage: BagStorage) -> int:
        """Assign each message its time, and return the duration of the topics in use."""
        log_times_ns = {topic: array("q") for topic in self._used_topics}
        stamps_ns = {topic: array("q") for topic in self._used_topics}
        for message in storage.read_messages(self._used_topics):
            log_times_ns[message.topic].append(message.log_time_ns)
            stamps_ns[message.topic].append(self._read_stamp_ns(message))
        times = {
            topic: TopicTimes(np.array(log_times_ns[topic]), np.array(stamps_ns[topic]))
            for topic in self._used_topics
        }
        reference_topics = [*(source.topic for source in self.states), *self.cameras]
        self._times_ns, self.rejected_stamp_topics = assign_times(times, reference_topics)
        return int(np.ptp(np.concatenate(list(self._times_ns.values()))))

    def _read_stamp_ns(self, message: StoredMessage) -> int:
        if self.is_ours or not has_sample_stamp(self._kinds[message.topic]):
            return 0
        try:
            return header_stamp_ns(message.data)
        except (IndexError, struct.error):
            return 0

    @functools.cached_property
    def _used_topics(self) -> set[str]:
        return {*self.needed, *self.extras.values()}

    def _find_topics(self) -> None:
        self.cameras = [
            self._require_topic(topic, f"cameras.{camera}")
            for camera, topic in zip(CAMERAS, self.names.camera_topics, strict=True)
        ]
        self.states = self._require_sources(self.names.states, "states")
        self.commands = self._require_sources(self.names.commands, "commands")
        self.needed = [*self.cameras, *(source.topic for source in self.states + self.commands)]
        self.extras = {}
        for name in _EXTRAS:
            matches = self._match_topics(name)
            if len(matches) == 1 and self._kinds[matches[0]].name == RECORDED[name]:
                self.extras[name] = matches[0]

    def _match_topics(self, name: str) -> list[str]:
        """Return the topic of that name or, failing that, those that have it under a namespace."""
        name = f"/{name.strip('/')}"
        published = [topic for topic, count in self.counts.items() if count]
        for candidate in (name, f"{name}/compressed"):
            if candidate in published:
                return [candidate]
            if matches := [topic for topic in published if f"/{topic}".endswith(candidate)]:
                return matches
        return []

    def _require_sources(self, sources: Sequence[JointTopic], key: str) -> list[JointTopic]:
        return [
            source.model_copy(update={"topic": self._require_topic(source.topic, key)})
            for source in sources
        ]

    def _require_topic(self, name: str, key: str) -> str:
        if len(matches := self._match_topics(name)) == 1:
            return matches[0]
        listed = ", ".join(matches or [topic for topic, count in self.counts.items() if count])
        raise FoldbotError(
            f"{self.path} has {'several topics like' if matches else 'no messages on'} {name}. "
            f"Set `{key}` in a mapping to one of: {listed or 'nothing, for it is empty'}"
        )

    def _estimate_camera_rate_hz(self) -> int:
        periods_ns = []
        for topic in self.cameras:
            times_ns = self._times_ns[topic][:_RATE_SAMPLE_COUNT]
            # Over up to ten frames at a time: single intervals jitter, and a mean counts gaps.
            span = min(10, max(1, len(times_ns) // 4))
            spans_ns = (times_ns[span:] - times_ns[:-span]).tolist() or [0]
            periods_ns.append(statistics.median(spans_ns) / span)
        if not _NS_PER_S / 240 <= max(periods_ns) <= _NS_PER_S:
            raise FoldbotError(f"{self.path} has no steady camera rate: set rate_hz in a mapping")
        return round(float(_NS_PER_S / max(periods_ns)))
