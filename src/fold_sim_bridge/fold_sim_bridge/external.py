"""Someone else's simulator or driver as a robot: its names, and when it makes a tick."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from fold_core.name_map import JointTopic, NameMap
from fold_core.robot import JOINTS
from fold_core.units import Units

_MIN_STAMP_STEP_NS = 10**4  # above the tolerance within which the executor joins messages


class ExternalRobot(NameMap):
    rate_hz: Annotated[int, Field(ge=1, le=240)] = 30
    """Ticks in a second of the robot's own time."""
    reset_service: str = ""
    """A `ResetSimulation` to call before each attempt."""
    state_service: str = ""
    """A `SetSimulationState` with which to make it play."""

    @model_validator(mode="after")
    def _commands_every_joint_once(self) -> Self:
        sent = [joint for each in self.commands for joint in self._commanded(each).values()]
        if strange := [joint for joint in sent if joint not in JOINTS]:
            raise ValueError(
                f"commands: '{strange[0]}' is none of our joints: rename it in `joints`"
            )
        if wrong := [joint for joint in JOINTS if sent.count(joint) != 1]:
            raise ValueError(
                f"commands: {wrong[0]} is on {sent.count(wrong[0])} topics. With several, "
                "give each a prefix or an order"
            )
        return self

    @property
    def is_simulator(self) -> bool:
        return bool(self.reset_service or self.state_service)

    def command(self, sink: JointTopic, targets_rad: np.ndarray) -> dict[str, float]:
        """What goes out on one topic, by their names and in their units."""
        values = (self.units or Units.RADIANS).from_radians(targets_rad)
        ours = self._commanded(sink).items()
        return {name: float(values[JOINTS.index(joint)]) for name, joint in ours}

    def _commanded(self, sink: JointTopic) -> dict[str, str]:
        """Their name on that topic, and then ours."""
        renamed = {ours: theirs for theirs, ours in self.joints.items()}
        full = [renamed.get(joint, joint) for joint in JOINTS]
        names = sink.order or [
            n.removeprefix(sink.prefix) for n in full if n.startswith(sink.prefix)
        ]
        return dict(zip(names, self.ours(names, sink.prefix), strict=True))


class Pacer:
    """Makes a tick when every topic has news and, by the first one's stamps, one is due.

    So a simulator that runs slower than the wall clock is folded in its own time, and nothing moves
    while any topic is silent.
    """

    def __init__(self, sources: Iterable[str], rate_hz: int) -> None:
        self._sources, self._period_ns = list(sources), 10**9 // rate_hz
        self._news: dict[str, tuple[int, Any]] = {}
        self._ticked_ns = self._due_ns = 0

    @property
    def silent(self) -> list[str]:
        return [source for source in self._sources if source not in self._news]

    def hear(self, source: str, stamp_ns: int, message: Any) -> dict[str, Any] | None:
        """Returns each topic's latest message, if that made a tick."""
        self._news[source] = stamp_ns, message
        if self.silent:
            return None
        now_ns = self._news[self._sources[0]][0]
        if now_ns < self._ticked_ns or now_ns > self._due_ns + self._period_ns:
            self._due_ns = now_ns  # its clock was reset, or has paused
        if now_ns < self._due_ns - self._period_ns // 2:
            return None
        self._ticked_ns, self._due_ns = now_ns, self._due_ns + self._period_ns
        latest = {name: each for name, (_, each) in self._news.items()}
        self._news = {}
        return latest


class JointMerger:
    """Collects the joints' positions, which several publishers may share among them.

    A position is used for one tick only, so a publisher that stops makes the arms hold.
    """

    def __init__(self, robot: ExternalRobot) -> None:
        self._robot = robot
        self._positions: dict[str, float] = {}
        self._received_names: dict[str, None] = {}  # an ordered set

    @property
    def is_complete(self) -> bool:
        return len(self._positions) == len(JOINTS)

    def add_message(self, source: JointTopic, message: Any) -> None:
        self._received_names |= dict.fromkeys(self._robot.read_names(source, message))
        self._positions |= self._robot.read_positions(source, message)

    def pop_joints_rad(self) -> np.ndarray:
        """Return the (12,) latest positions, and forget them. `is_complete` must be true."""
        positions = np.array([self._positions[joint] for joint in JOINTS])
        self._positions = {}
        self._received_names = {}
        return (self._robot.units or Units.RADIANS).to_radians(positions)

    def describe_missing_joints(self) -> str:
        """Return the state topics and, if they have named other joints, the missing ones."""
        topic_names = ", ".join(source.topic for source in self._robot.states)
        if not self._received_names:
            return topic_names
        missing = ", ".join(joint for joint in JOINTS if joint not in self._positions)
        return (
            f"{topic_names}, with a position for {missing}. Received "
            f"{', '.join(self._received_names)}; a mapping can rename joints"
        )


class MonotonicStamps:
    """Turns clock readings into stamps that always increase.

    A simulator's clock restarts at a reset, but the executor and the recorder assign ticks to an
    episode by their stamps. So stamps equal the clock until it goes back, and then run on.
    """

    def __init__(self) -> None:
        self._clock_ns = 0
        self._offset_ns = 0
        self._stamp_ns = 0

    def make_stamp(self, clock_ns: int) -> int:
        self._offset_ns += max(0, self._clock_ns - clock_ns)
        self._clock_ns = clock_ns
        self._stamp_ns = max(clock_ns + self._offset_ns, self._stamp_ns + _MIN_STAMP_STEP_NS)
        return self._stamp_ns
