"""Six STS3215 servos on a pseudo-terminal, emulated byte by byte.

A request is `FF FF id length instruction parameters checksum`, and a reply has the servo's alarm
bits in place of the instruction. Words are little-endian, with a sign bit where they need one.
"""

import os
import select
import threading
import time
import tty
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_PING, _READ, _WRITE, _SYNC_READ, _SYNC_WRITE, _EVERYONE = 0x01, 0x02, 0x03, 0x82, 0x83, 0xFE
# Register addresses.
MODEL, ID, MIN_LIMIT, MAX_LIMIT, MAX_TORQUE, HOMING, OVERLOAD_PERCENT = 3, 5, 9, 11, 16, 31, 36
TORQUE, GOAL, POSITION, LOAD, VOLTAGE, TEMPERATURE, STATUS = 40, 42, 56, 60, 62, 63, 65
OVERLOAD_BIT = 1 << 5

TICKS_PER_RAD = 4095 / (2 * np.pi)
_CENTRE = 2048
_FULL_LOAD_RAD = 3.35 / 17.8  # the simulated servo's effort limit over its gain
_OVERLOAD_AFTER_S = 2.0


def _packet(servo_id: int, code: int, parameters: bytes) -> bytes:
    body = bytes([servo_id, len(parameters) + 2, code]) + parameters
    return b"\xff\xff" + body + bytes([~sum(body) & 0xFF])


class Servo:
    """The encoder reads 2048 at the middle of the joint's range, as after LeRobot's calibration."""

    def __init__(self, servo_id: int, range_rad: tuple[float, float], *, centred: bool) -> None:
        self.registers = bytearray(256)
        self.is_silent = self.is_jammed = False
        self._zero_rad = 0.0 if centred else sum(range_rad) / 2
        half = round((max(np.abs(range_rad)) if centred else np.ptp(range_rad) / 2) * TICKS_PER_RAD)
        self.registers[:2], self.registers[ID] = (3, 10), servo_id
        self.registers[VOLTAGE], self.registers[TEMPERATURE] = 120, 35
        self.registers[OVERLOAD_PERCENT] = 80
        words = {MODEL: 777, MIN_LIMIT: _CENTRE - half, MAX_LIMIT: _CENTRE + half, MAX_TORQUE: 1000}
        for address, value in (words | {GOAL: _CENTRE}).items():  # a goal left from "the last run"
            self.put(address, value)
        self.angle_rad, self._strained_s = 0.0, 0.0

    def word(self, address: int) -> int:
        return int.from_bytes(self.registers[address : address + 2], "little")

    def put(self, address: int, value: int) -> None:
        self.registers[address : address + 2] = value.to_bytes(2, "little")

    @property
    def goal_rad(self) -> float:
        ticks = min(max(self.word(GOAL), self.word(MIN_LIMIT)), self.word(MAX_LIMIT))
        return self._zero_rad + (ticks - _CENTRE) / TICKS_PER_RAD

    @property
    def is_powered(self) -> bool:
        return bool(self.registers[TORQUE]) and not self.registers[STATUS]

    def advance(self, angle_rad: float, elapsed_s: float) -> float:
        """Take the joint's angle, and return where the motor drives it. Limp, it stays put."""
        self.angle_rad = angle_rad
        self.put(POSITION, round(_CENTRE + (angle_rad - self._zero_rad) * TICKS_PER_RAD) % 4096)
        error_rad = (self.goal_rad - angle_rad) * self.is_powered
        load = min(round(1000 * abs(error_rad) / _FULL_LOAD_RAD), self.word(MAX_TORQUE))
        self.put(LOAD, load | int(error_rad < 0) << 10)
        is_strained = load > 10 * self.registers[OVERLOAD_PERCENT]
        self._strained_s = self._strained_s + elapsed_s if is_strained else 0
        if self._strained_s > _OVERLOAD_AFTER_S:
            self.registers[STATUS] |= OVERLOAD_BIT
        return angle_rad if self.is_jammed else angle_rad + error_rad


class ServoBus:
    """`port` is a link to the terminal, as /dev/serial/by-id is to a real adapter."""

    def __init__(self, port: Path, servos: list[Servo]) -> None:
        self.port, self.servos = port, servos
        self.replies_to_garble = 0
        self.reply_delays_s: deque[float] = deque()  # one for each of the next replies
        self.replies_to_repeat = 0  # these are preceded by a copy of the previous reply
        self._previous_reply = b""
        self.heard_s = -np.inf  # on time.monotonic
        self._thread: threading.Thread | None = None
        self._unplugging = threading.Event()
        self.plug_in()

    def plug_in(self) -> None:
        if self._thread is None:
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            self.port.unlink(missing_ok=True)
            self.port.symlink_to(os.ttyname(theirs))
            self._unplugging.clear()
            self._thread = threading.Thread(target=self._serve, args=(ours, theirs), daemon=True)
            self._thread.start()

    def unplug(self) -> None:
        """Pull the USB cable. The servos have their own supply, and go on holding."""
        if self._thread:
            self.port.unlink(missing_ok=True)
            self._unplugging.set()
            self._thread.join()
            self._thread = None

    def _serve(self, ours: int, theirs: int) -> None:
        received = bytearray()
        while not self._unplugging.is_set():
            if select.select([ours], [], [], 0.02)[0]:
                received += os.read(ours, 4096)
                self.heard_s = time.monotonic()
                for reply in self.answer(received):
                    self._send(ours, reply)
        os.close(ours)
        os.close(theirs)

    def _send(self, descriptor: int, reply: bytes) -> None:
        """Replies leave in order, so a late one also delays those behind it."""
        if self.reply_delays_s:
            time.sleep(self.reply_delays_s.popleft())
        if self.replies_to_repeat:
            self.replies_to_repeat -= 1
            os.write(descriptor, self._previous_reply)
        self._previous_reply = reply
        if self.replies_to_garble:
            self.replies_to_garble -= 1
            reply = reply[:-1] + bytes([reply[-1] ^ 0x55])
        os.write(descriptor, reply)

    def answer(self, received: bytearray) -> Iterator[bytes]:
        """Execute and remove the complete requests in `received`, and yield each one's reply."""
        while len(received) >= 4:
            length = received[3] + 4
            if received[:2] != b"\xff\xff" or received[2] == 0xFF or length < 6:
                del received[0]
                continue
            if len(received) < length:
                break
            request = bytes(received[:length])
            del received[:length]
            is_valid = request == _packet(request[2], request[4], request[5:-1])
            if is_valid and (reply := self._obey(request[2], request[4], request[5:-1])):
                yield reply

    def _obey(self, servo_id: int, instruction: int, parameters: bytes) -> bytes:
        if instruction == _SYNC_READ:
            return b"".join(self._obey(each, _READ, parameters[:2]) for each in parameters[2:])
        if instruction == _SYNC_WRITE:
            address, size = parameters[:2]
            for at in range(2, len(parameters), size + 1):
                self._obey(
                    parameters[at], _WRITE, bytes([address]) + parameters[at + 1 : at + 1 + size]
                )
            return b""
        reply = b""
        for servo in self.servos:
            registers = servo.registers
            if servo.is_silent or servo_id not in (registers[ID], _EVERYONE):
                continue
            data = b""
            if instruction == _READ:
                data = bytes(registers[parameters[0] : parameters[0] + parameters[1]])
            elif instruction == _WRITE:
                registers[parameters[0] : parameters[0] + len(parameters) - 1] = parameters[1:]
            if servo_id != _EVERYONE and instruction in (_PING, _READ, _WRITE):
                reply = _packet(servo_id, registers[STATUS], data)
        return reply
