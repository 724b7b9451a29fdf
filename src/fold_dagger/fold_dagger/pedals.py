"""Three pedals that act as a keyboard's Left, Space and Right, read from their input device."""

import fcntl
import os
import struct
from pathlib import Path

from fold_core.errors import FoldbotError
from fold_core.keys import Key

_EVENT = struct.Struct("llHHi")  # Linux's input_event: the time, a type, a code and a value
_KEY_EVENT, _PRESSED = 1, 1  # a release is 0, and a repeat 2
_KEYS = {105: Key.LEFT, 57: Key.SPACE, 106: Key.RIGHT, 1: Key.ESCAPE}
_GRAB = 0x40044590  # EVIOCGRAB


class Pedals:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            if path.is_char_device():  # or the terminal would hear each press as well
                fcntl.ioctl(self._descriptor, _GRAB, 1)
        except OSError as error:
            raise FoldbotError(
                f"cannot use the pedals at {path}: {error.strerror}. Name an event device in "
                "/dev/input/by-id, and join the group that owns it: sudo usermod -aG input $USER"
            ) from None

    def pressed(self) -> list[Key]:
        try:
            events = os.read(self._descriptor, 64 * _EVENT.size)
        except BlockingIOError:
            return []
        except OSError as error:
            raise FoldbotError(f"lost the pedals at {self._path}: {error.strerror}") from None
        return [
            _KEYS[code]
            for _, _, kind, code, value in _EVENT.iter_unpack(events)
            if (kind, value) == (_KEY_EVENT, _PRESSED) and code in _KEYS
        ]

    def close(self) -> None:
        os.close(self._descriptor)
