"""A LeRobot servo bus that does not attribute a reply to the wrong request.

An STS3215's reply carries its ID and data, but no register address or sequence number. After a
timeout, the late reply would be parsed as the answer to the next request. Replies do arrive in
order and do state their length, so this bus

- reads registers in blocks that each have a length of their own, and checks that length;
- after any failure, sends nothing that expects a reply until a read of a fresh length has been
  answered with that length, which shows that no older reply is still in transit.
"""

import itertools
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from lerobot.motors import Motor, MotorCalibration, SerialMotorsBus

TRANSFER_ERRORS = (OSError, RuntimeError)

_STATE_ADDRESS = 56
_STATE_LAYOUT = struct.Struct("<H2xHxBxB")  # position, load, temperature and status: 10 bytes
_CONTROL_ADDRESS = 40
_CONTROL_LAYOUT = struct.Struct("<BxH")  # torque enable and goal position: 4 bytes
_MARKER_ADDRESS = 3
_MARKER_LENGTHS = range(11, 38)  # within the EEPROM, and longer than any other reply
_POSITION_SIGN_BIT = 15
_LOAD_SIGN_BIT = 10


class ServoState(NamedTuple):
    position: float  # in degrees, or 0 to 100 for a gripper
    load: float  # as a signed fraction of the maximum effort
    temperature_c: int
    alarm_bits: int


class ServoControl(NamedTuple):
    has_torque: bool
    goal: float  # in the units of `ServoState.position`


class SynchronizedBus(SerialMotorsBus):
    """Every request that expects a reply must run inside `transact`, with `num_retry=0`."""

    def __init__(
        self, port: str, motors: dict[str, Motor], calibration: dict[str, MotorCalibration]
    ) -> None:
        super().__init__(port, motors, calibration)
        self._is_synchronized = False
        self._marker_lengths = itertools.cycle(_MARKER_LENGTHS)

    def transact[T](self, operation: Callable[[], T], attempt_count: int = 2) -> T:
        """Return the result of `operation`, which is repeated from its start if it fails."""
        for _ in range(attempt_count - 1):
            with suppress(*TRANSFER_ERRORS):
                return self._run_synchronized(operation, self.ids[0])
        return self._run_synchronized(operation, self.ids[0])

    def read_states(self) -> list[ServoState]:
        return self.transact(lambda: self._read_states(self.ids))

    def probe(self, motor: str) -> ServoState | None:
        """Read one servo, whether or not the others answer. Returns None if it does not."""
        motor_id = self.motors[motor].id
        try:
            return self._run_synchronized(lambda: self._read_states([motor_id])[0], motor_id)
        except TRANSFER_ERRORS:
            return None

    def read_controls(self) -> list[ServoControl]:
        blocks = self.transact(
            lambda: self._read_blocks(self.ids, _CONTROL_ADDRESS, _CONTROL_LAYOUT.size)
        )
        controls = []
        for motor_id, block in zip(self.ids, blocks, strict=True):
            torque_enable, goal = _CONTROL_LAYOUT.unpack(block)
            controls.append(ServoControl(bool(torque_enable), self._to_position(motor_id, goal)))
        return controls

    def _handshake(self) -> None:
        self._is_synchronized = False  # an earlier process may have left a request unanswered
        with suppress(*TRANSFER_ERRORS):
            return self.transact(super()._handshake, attempt_count=3)
        if silent_motors := [motor for motor in self.motors if self.probe(motor) is None]:
            raise ConnectionError(f"no answer from {', '.join(silent_motors)}.")
        return self.transact(super()._handshake)

    def _run_synchronized[T](self, operation: Callable[[], T], motor_id: int) -> T:
        if not self._is_synchronized:
            self._synchronize(motor_id)
        self._is_synchronized = False
        result = operation()
        self._is_synchronized = True
        return result

    def _synchronize(self, motor_id: int) -> None:
        deadline_s = time.monotonic() + self.default_timeout / 1000
        try:
            self._read_blocks([motor_id], _MARKER_ADDRESS, next(self._marker_lengths))
        except TRANSFER_ERRORS:
            # Wait for this marker's own reply, which rustypot discards before its next request.
            # Otherwise each marker could receive the reply to the previous one indefinitely.
            time.sleep(max(0, deadline_s - time.monotonic()))
            raise

    def _read_states(self, motor_ids: Sequence[int]) -> list[ServoState]:
        blocks = self._read_blocks(motor_ids, _STATE_ADDRESS, _STATE_LAYOUT.size)
        states = []
        for motor_id, block in zip(motor_ids, blocks, strict=True):
            raw_position, raw_load, temperature_c, alarm_bits = _STATE_LAYOUT.unpack(block)
            position = self._to_position(motor_id, raw_position)
            load = _decode_sign_magnitude(raw_load, _LOAD_SIGN_BIT) / 1000
            states.append(ServoState(position, load, temperature_c, alarm_bits))
        return states

    def _read_blocks(self, motor_ids: Sequence[int], address: int, length: int) -> list[bytes]:
        replies = self._connected_bus.sync_read_raw_with_error(motor_ids, address, length)
        blocks = [bytes(data) for data, _ in replies]
        if any(len(block) != length for block in blocks):
            raise ConnectionError(f"a read of {length} bytes got the reply to another request")
        return blocks

    def _to_position(self, motor_id: int, raw_position: int) -> float:
        ticks = _decode_sign_magnitude(raw_position, _POSITION_SIGN_BIT)
        return self._normalize({motor_id: ticks})[motor_id]


def _decode_sign_magnitude(value: int, sign_bit: int) -> int:
    magnitude = value & ((1 << sign_bit) - 1)
    return -magnitude if value >> sign_bit & 1 else magnitude
