"""The operator's console: the last lines of the terminal, below the scrolling log."""

import math
import os
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from rich.console import Console
from rich.text import Text

from fold_core.keys import open_terminal
from fold_core.planning import Prediction
from fold_core.value_drop import ValueDrop
from fold_dagger.handover import Handover, Mode

_LINES, _BAR = 4, 20
_RATE_WINDOW_S = 2.0
_COLOURS = {Mode.POLICY: "green", Mode.HANDOVER: "yellow", Mode.HUMAN: "cyan", Mode.RESET: "white"}
_SAVE, _RESTORE = "\x1b7", "\x1b8"  # the cursor


@dataclass
class Status:
    """What there is to show, besides who is driving."""

    prediction: Prediction | None = None
    value: ValueDrop = field(default_factory=ValueDrop)
    has_dropped: bool = False
    ticks_s: deque[float] = field(default_factory=lambda: deque(maxlen=500))
    plans_s: deque[float] = field(default_factory=lambda: deque(maxlen=500))
    saved: int = 0
    news: str = ""

    def hear(self, prediction: Prediction, now_s: float) -> None:
        self.prediction, self.has_dropped = prediction, self.value.hear(prediction.success)
        self.plans_s.append(now_s)

    def begin_attempt(self) -> None:
        self.prediction, self.value, self.has_dropped, self.news = None, ValueDrop(), False, ""

    def lines(self, handover: Handover, now_s: float) -> list[Text]:
        tick_hz, plan_hz = (
            sum(now_s - each < _RATE_WINDOW_S for each in times_s) / _RATE_WINDOW_S
            for times_s in (self.ticks_s, self.plans_s)
        )
        banner = Text.assemble(
            (f" {who_drives(handover).upper()} ", f"bold black on {_COLOURS[handover.mode]}"),
            f"  {tick_hz:.0f} ticks/s  {plan_hz:.0f} plans/s  {self.saved} saved",
        )
        keys = "Left: not folded  Space: take over, hand back  Right: folded  Esc: stop"
        if handover.mode is Mode.RESET:
            keys = "Left: discard, undo  Space: teleoperate, hold  Right: start  Esc: stop"
        news = Text(handover.obstacle or self.news, "yellow")
        if self.has_dropped and handover.mode is Mode.POLICY:
            news = Text(
                f" Predicted success fell from {self.value.peak:.0%}: take over? ", "on red"
            )
        return [banner, self._prediction(), news, Text(keys, "dim")]

    def _prediction(self) -> Text:
        if self.prediction is None or math.isnan(success := self.prediction.success):
            return Text("No predicted success", "dim")
        bar = ("█" * round(success * _BAR)).ljust(_BAR, "·")
        return Text(f"Predicted success {bar} {success:.0%}  {self.prediction.garment_type}")


def who_drives(handover: Handover) -> str:
    if handover.handing_over:
        return f"handing over to {'you' if handover.human else 'the policy'}"
    if handover.in_attempt:
        return "you drive" if handover.human else "the policy drives"
    if handover.preparing:
        return "starting"
    return "reset: you drive" if handover.human else "reset: the arms hold"


class Screen:
    """Under `ros2 launch` a node's output is a pipe, so this opens the terminal itself."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._write("\n" * _LINES + f"\x1b[{_LINES}A")

    @classmethod
    def on_our_terminal(cls) -> Self | None:
        descriptor = open_terminal()
        return None if descriptor is None else cls(descriptor)

    def draw(self, lines: list[Text]) -> None:
        with suppress(OSError):
            width, height = os.get_terminal_size(self._descriptor)
            painter = Console(force_terminal=True, color_system="standard", width=width or 80)
            top = (height or 24) - _LINES
            with painter.capture() as painted:
                painter.print(*lines, sep="\n", no_wrap=True, overflow="crop")
            rows = enumerate(painted.get().splitlines()[:_LINES], top + 1)
            body = "".join(f"\x1b[{row};1H\x1b[2K{text}" for row, text in rows)
            self._write(f"{_SAVE}\x1b[1;{top}r{body}{_RESTORE}")  # the log scrolls above `top`

    def close(self) -> None:
        self._write(f"{_SAVE}\x1b[r{_RESTORE}\x1b[J")
        os.close(self._descriptor)

    def _write(self, text: str) -> None:
        with suppress(OSError):
            os.write(self._descriptor, text.encode())
