"""Who drives the arms. Time is counted in ticks; neither ROS nor hardware is known here.

The arms get exactly one command for each tick of an attempt. A change of driver holds the last
command for a while, and then fades from it into what the new driver asks for.
"""

from enum import StrEnum

import numpy as np

from fold_core.errors import FoldbotError
from fold_core.robot import HOLD_TIMEOUT_S, disagreements

_FADE_S = 0.5
_LEADERS_LOST_S = 0.25


class Mode(StrEnum):
    POLICY = "policy"
    HANDOVER = "handover"
    HUMAN = "human"
    RESET = "reset"  # between attempts: the arms hold, or are teleoperated off the record


class Handover:
    def __init__(self, rate_hz: int, handover_s: float, *, has_policy: bool) -> None:
        self.turn = 0  # what the policy planned in another turn is void
        self.human = False  # drives, or will once the hand-over ends
        self.in_attempt = self.preparing = False
        self.obstacle = ""  # why a hand-over has not ended
        self._rate_hz, self._has_policy = rate_hz, has_policy
        self._handover_ticks = max(1, round(handover_s * rate_hz))
        self._waited_ticks: int | None = None  # None unless a hand-over is under way
        self._interrupted_ticks: int | None = None  # since the operator's leaders timed out
        self._is_live = False  # the operator has started something since the arms last rested
        self._leaders_rad, self._leaders_age_ticks = np.empty(0), np.inf
        self._command_rad: np.ndarray | None = None
        self._offset_rad: np.ndarray | None = None  # None until the new driver's first target
        self._fade = 0.0

    @property
    def mode(self) -> Mode:
        if not self.in_attempt:
            return Mode.RESET
        if self.handing_over:
            return Mode.HANDOVER
        return Mode.HUMAN if self.human else Mode.POLICY

    @property
    def handing_over(self) -> bool:
        return self._waited_ticks is not None

    @property
    def needs_confirmation(self) -> bool:
        """The leaders timed out and the arms have held too long to resume without `give_to`."""
        return (self._interrupted_ticks or 0) > HOLD_TIMEOUT_S * self._rate_hz

    @property
    def leaders_track(self) -> bool:
        return self._is_live and (self.handing_over or not self.human)

    def sense_leaders(self, leaders_rad: np.ndarray) -> None:
        self._leaders_rad, self._leaders_age_ticks = leaders_rad, 0

    def give_to(self, *, human: bool) -> None:
        """Start a hand-over, or turn back the one under way."""
        if self.preparing:
            raise FoldbotError("the attempt has not begun yet")
        if not human and self.in_attempt and not self._has_policy:
            raise FoldbotError("there is no policy to hand back to")
        if human != self.human or self.needs_confirmation:
            self._interrupted_ticks = None
            self.human, self._is_live = human, True
            self._begin_handover()

    def prepare(self) -> None:
        """An attempt is about to begin, and something else moves the arms until it does."""
        self.hold(resting=False)
        self.preparing, self._is_live = True, True

    def end_attempt(self) -> None:
        """An operator who has the arms keeps them."""
        self.in_attempt = self.preparing = False

    def hold(self, *, resting: bool) -> None:
        """The arms were stopped or parked. Nobody gets them back without asking."""
        self.human, self._waited_ticks, self.obstacle = False, None, ""
        self._command_rad, self._offset_rad, self._fade = None, np.zeros(1), 0.0
        self._interrupted_ticks = None
        self._is_live &= not resting

    def tick(self, joints_rad: np.ndarray, targets_rad: np.ndarray | None, turn: int) -> np.ndarray:
        """The command for one tick of an attempt, given what the policy planned in `turn`."""
        if not self.in_attempt:
            self.in_attempt, self.preparing = True, False
            if not self._has_policy:
                self.give_to(human=True)
        return self._command(joints_rad, targets_rad if turn == self.turn else None)

    def idle(self, joints_rad: np.ndarray) -> np.ndarray | None:
        """One tick between attempts. There is a command only while the operator teleoperates."""
        if not self.human:
            self.hold(resting=False)
            return None
        return self._command(joints_rad, None)

    def _begin_handover(self) -> None:
        self.turn, self._waited_ticks = self.turn + 1, 0

    def _command(self, joints_rad: np.ndarray, proposed_rad: np.ndarray | None) -> np.ndarray:
        # The last command, not the measured pose: that would sag, and loosen a grip.
        last_rad = joints_rad if self._command_rad is None else self._command_rad
        has_leaders = self._leaders_age_ticks < _LEADERS_LOST_S * self._rate_hz
        self._leaders_age_ticks += 1
        if self.human and not has_leaders and not self.handing_over:
            self._begin_handover()  # they may come back anywhere
        if self._interrupted_ticks is not None:
            self._interrupted_ticks += 1
        elif self.human and not has_leaders:
            self._interrupted_ticks = 1
        if self._waited_ticks is not None:
            self._waited_ticks += 1
            self.obstacle = self._obstacle(joints_rad, has_leaders) if self.human else ""
            if self._waited_ticks > self._handover_ticks and not self.obstacle:
                self.turn, self._waited_ticks, self._offset_rad = self.turn + 1, None, None
                self._interrupted_ticks = None
            proposed_rad = None
        wanted_rad = self._leaders_rad if self.human else proposed_rad
        if self.handing_over or wanted_rad is None:
            self._command_rad = last_rad
            return last_rad
        if self._offset_rad is None:
            self._offset_rad, self._fade = last_rad - wanted_rad, 1.0
        self._command_rad = wanted_rad + self._fade * self._offset_rad
        self._fade = max(0.0, self._fade - 1 / (_FADE_S * self._rate_hz))
        return self._command_rad

    def _obstacle(self, joints_rad: np.ndarray, has_leaders: bool) -> str:
        if not has_leaders:
            return "the leaders are silent"
        if self.needs_confirmation:
            return "the leaders are back: press Space or call /fold/take_over to resume"
        apart = disagreements(self._leaders_rad, joints_rad)
        return f"leader and follower differ at {', '.join(apart)}" if apart else ""
