"""Hears keys on the terminal, which `ros2 launch` does not pass on to its nodes."""

import os
import re
import termios
import tty
from contextlib import suppress
from enum import StrEnum
from typing import Self


class Key(StrEnum):
    SPACE = "space"
    LEFT = "left"
    RIGHT = "right"
    ESCAPE = "escape"


# Arrows and function keys arrive as sequences that begin with Esc's own code.
_KEYSTROKE = re.compile(rb"\x1b\[[0-?]*[@-~]|\x1bO.|.", re.DOTALL)
_KEYS = {b" ": Key.SPACE, b"\x1b": Key.ESCAPE}
_KEYS |= {b"\x1b[D": Key.LEFT, b"\x1bOD": Key.LEFT, b"\x1b[C": Key.RIGHT, b"\x1bOC": Key.RIGHT}


def open_terminal() -> int | None:
    """It never blocks, even on a stalled SSH link. None without one, or in its background."""
    try:
        descriptor = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
    except OSError:
        return None
    if os.tcgetpgrp(descriptor) == os.getpgrp():
        return descriptor
    os.close(descriptor)
    return None


class Keyboard:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._settings = descriptor, termios.tcgetattr(descriptor)
        tty.setcbreak(descriptor)  # keys arrive without Enter; Ctrl-C still works

    @classmethod
    def on_our_terminal(cls) -> Self | None:
        descriptor = open_terminal()
        return None if descriptor is None else cls(descriptor)

    def pressed(self) -> list[Key]:
        """Since the last call. A terminal that has gone, and the operator with it, gives Esc."""
        try:
            typed = os.read(self._descriptor, 4096) or b"\x1b"
        except BlockingIOError:
            return []
        except OSError:
            return [Key.ESCAPE]
        return [_KEYS[stroke] for stroke in _KEYSTROKE.findall(typed) if stroke in _KEYS]

    def close(self) -> None:
        with suppress(termios.error):
            termios.tcsetattr(self._descriptor, termios.TCSANOW, self._settings)
        os.close(self._descriptor)
