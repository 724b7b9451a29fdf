"""Finds the ticks of a bag whose data is stale or unusable, and describes them as gaps."""

from array import array

import numpy as np

from fold_core.episode import Gap
from fold_core.robot import JOINTS
from fold_dagger.bag_commands import find_lost_commands
from fold_dagger.bag_reader import Bag, Tick


class GapDetector:
    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self._tick_times_ns = array("q")
        self._is_in_gap = array("b")
        self._gap_ends_ns: dict[tuple[str, int], int] = {}  # by topic and start time
        self._command_topics: dict[str, str] = {}  # by joint
        self._command_times_ns = array("q")  # (T, 12)
        self._is_command_stale = array("b")  # (T, 12)

    def add_tick(self, tick: Tick) -> None:
        latest = tick.latest
        samples = [latest.messages[topic] for topic in self._bag.cameras]
        starts = {(sample.topic, sample.time_ns) for sample in samples}
        starts |= {(sample.topic, sample.time_ns) for sample in latest.states.values()}
        if self._bag.is_ours:  # our executor commands at every tick
            starts |= {(sample.topic, sample.time_ns) for sample in latest.commands.values()}
        starts = {
            (topic, time_ns)
            for topic, time_ns in starts
            if tick.is_stale(time_ns) and topic not in latest.failures
        }
        self._gap_ends_ns |= dict.fromkeys(starts, tick.time_ns)
        self._gap_ends_ns |= {
            (bad.topic, bad.time_ns): tick.time_ns for bad in latest.failures.values()
        }
        self._tick_times_ns.append(tick.time_ns)
        self._is_in_gap.append(bool(starts or latest.failures))
        for joint in JOINTS:
            command = latest.commands[joint]
            self._command_topics[joint] = command.topic
            self._command_times_ns.append(command.time_ns)
            self._is_command_stale.append(tick.is_stale(command.end_ns))

    def finish(
        self, joints_rad: np.ndarray, commands_rad: np.ndarray
    ) -> tuple[np.ndarray, list[Gap]]:
        """Return a (T,) mask of the ticks in a gap, and the gaps. The arguments are (T, 12)."""
        is_in_gap = np.array(self._is_in_gap, bool)
        if not self._bag.is_ours:
            self._add_lost_commands(joints_rad, commands_rad, is_in_gap)
        gaps = self._merge_bad_messages()
        for (topic, start_ns), end_ns in self._gap_ends_ns.items():
            gaps.append(self._make_gap(topic, start_ns, end_ns))
        return is_in_gap, sorted(gaps, key=lambda gap: (gap.start_s, gap.topic))

    def _add_lost_commands(
        self, joints_rad: np.ndarray, commands_rad: np.ndarray, is_in_gap: np.ndarray
    ) -> None:
        times_ns = np.reshape(self._command_times_ns, (-1, len(JOINTS)))
        is_stale = np.reshape(self._is_command_stale, times_ns.shape).astype(bool)
        joint_groups: dict[bytes, list[int]] = {}  # the joints that are commanded together
        for index, column in enumerate(times_ns.T):
            joint_groups.setdefault(column.tobytes(), []).append(index)
        for group in joint_groups.values():
            first = group[0]
            topic = self._command_topics[JOINTS[first]]
            for ticks in find_lost_commands(
                commands_rad[:, group], joints_rad[:, group], times_ns[:, first], is_stale[:, first]
            ):
                start_ns = int(times_ns[ticks[0], first])
                self._gap_ends_ns[topic, start_ns] = self._tick_times_ns[ticks[-1]]
                is_in_gap[ticks] = True

    def _merge_bad_messages(self) -> list[Gap]:
        """Return one gap for each run of unusable messages, even if no tick fell in it."""
        tick_ns = 10**9 // self._bag.rate_hz
        runs: list[tuple[str, int, str]] = []  # topic, start time and cause
        run_ends_ns: list[int] = []
        last_run_indices: dict[str, int] = {}  # by topic
        for bad in self._bag.bad_messages:
            end_ns = self._gap_ends_ns.pop((bad.topic, bad.time_ns), bad.time_ns)
            index = last_run_indices.get(bad.topic)
            if index is not None and bad.time_ns - run_ends_ns[index] <= tick_ns:
                run_ends_ns[index] = end_ns
            else:
                last_run_indices[bad.topic] = len(runs)
                runs.append((bad.topic, bad.time_ns, bad.cause))
                run_ends_ns.append(end_ns)
        return [
            self._make_gap(topic, start_ns, end_ns, cause)
            for (topic, start_ns, cause), end_ns in zip(runs, run_ends_ns, strict=True)
        ]

    def _make_gap(self, topic: str, start_ns: int, end_ns: int, cause: str = "") -> Gap:
        start_s = max(0, (start_ns - self._tick_times_ns[0]) / 1e9)
        return Gap(topic=topic, start_s=start_s, duration_s=(end_ns - start_ns) / 1e9, cause=cause)
