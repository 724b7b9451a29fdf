"""One worker process: calls go over a socket, and frames come back through shared memory."""

import functools
import math
import mmap
import multiprocessing
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import Any

import numpy as np

from fold_core.arm import PINCH_POINT_M
from fold_core.processes import signal_when_orphaned
from fold_core.robot import CAMERAS
from fold_sim_bridge.isaac.fold_worker import wire
from fold_sim_bridge.isaac.installation import Installation
from fold_sim_bridge.simulator import SimulatorFaultError

_START_S = 1200  # the first start on a machine compiles shaders
_LOG_BYTES = 1500


class Link:
    patience_s = 120.0

    def __init__(self, installation: Installation, garment: str, size: tuple[int, int]) -> None:
        (width, height), (self._connection, theirs) = size, multiprocessing.Pipe()
        shape, memory = (len(CAMERAS), height, width, 3), os.memfd_create("frames")
        os.ftruncate(memory, math.prod(shape))  # it has no name, so no kill can leave it behind
        self.frames = np.frombuffer(mmap.mmap(memory, 0), np.uint8).reshape(shape)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        descriptors = memory, theirs.fileno()
        self._process = subprocess.Popen(
            [installation.python, "-m", "fold_worker", *map(str, descriptors)],
            cwd=installation.root,  # its assets are found from there
            env=installation.variables(),
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            process_group=0,
            preexec_fn=functools.partial(signal_when_orphaned, signal.SIGKILL),
        )
        os.close(memory)
        theirs.close()
        settings = {"garment": garment, "width": width, "height": height}
        self._exchange(settings | {"pinch_point_m": PINCH_POINT_M}, _START_S)

    @property
    def is_open(self) -> bool:
        return not self._connection.closed

    def call(self, name: str, **arguments: Any) -> dict[str, Any]:
        return self._exchange({"call": name, **arguments}, self.patience_s)

    def close(self) -> None:
        if self.is_open:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
            self._log.close()

    def _exchange(self, message: dict[str, Any], patience_s: float) -> dict[str, Any]:
        try:
            wire.send(self._connection, message)
            if self._connection.poll(patience_s):
                return wire.receive(self._connection)
            fault = f"said nothing for {patience_s:.0f} s"
        except (EOFError, ConnectionError):
            fault = "died"
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)  # for its traceback
        size = os.fstat(self._log.fileno()).st_size
        last_words = os.pread(self._log.fileno(), _LOG_BYTES, max(0, size - _LOG_BYTES))
        self.close()
        raise SimulatorFaultError(
            f"the Isaac worker {fault}. Its last output:\n{last_words.decode(errors='replace')}"
        )
