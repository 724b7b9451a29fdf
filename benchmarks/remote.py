"""The policy on another host, over a slow link that is then cut: do the arms hold, and resume?

    ./foldbot run python benchmarks/remote.py

Each host is a network namespace of this script's own. It needs iproute2, and exits 1 on any fault.
"""

import argparse
import fcntl
import os
import select
import struct
import subprocess
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from harness import Watcher, conclude, in_namespaces, launched, shell

from fold_policy.execution import MAX_SPEED_RAD_S

_CUTS_S = (0, 3, 30)  # the last outlasts the attempt, and the 20 s after which DDS forgets a host
_CHUNK_S = 1.3  # that may still be played after a cut, with some slack
_TUNSETIFF, _TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


class Cable:
    """Two network devices that pass each other's frames on late, or drop them while it is cut."""

    def __init__(self, delay_s: float) -> None:
        self.is_cut, self.bytes, self._delay_s = False, 0, delay_s
        self._ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
        for end, name in zip(self._ends, (b"near", b"far"), strict=True):
            fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH22x", name, _TAP_WITHOUT_HEADER))

    def carry(self) -> None:
        with suppress(OSError):  # the far host is gone
            self._carry()

    def _carry(self) -> None:
        frames = deque[tuple[float, int, bytes]]()  # when each is due, and where
        while True:
            wait_s = max(0, frames[0][0] - time.monotonic()) if frames else None
            for end in select.select(self._ends, [], [], wait_s)[0]:
                other = sum(self._ends) - end
                frames.append((time.monotonic() + self._delay_s, other, os.read(end, 2**16)))
            while frames and frames[0][0] <= time.monotonic():
                _, end, frame = frames.popleft()
                self.bytes += 0 if self.is_cut else os.write(end, frame)


def _wire(end: str, number: int) -> list[str]:
    return [
        "ip link set lo up",
        f"ip address add 10.0.0.{number}/24 dev {end}",
        f"ip link set {end} up",
        f"ip route add 224.0.0.0/4 dev {end}",
        "mount -t tmpfs tmpfs /dev/shm",
    ]


def _attempt(watcher: Watcher, cable: Cable, log: Path, cut_s: float) -> dict[str, object]:
    ended, began_s = log.read_text().count(" ticks"), time.monotonic()
    watcher.call("fold/start")
    watcher.until(watcher.is_moving)
    figures: dict[str, object] = {"cut_s": cut_s}
    if cut_s:
        cable.is_cut = True
        held_s = time.monotonic() + _CHUNK_S
        watcher.wait(cut_s)
        figures["held"] = not watcher.steps_rad(held_s).any()
        cable.is_cut = False
        mended_s = time.monotonic()
        if log.read_text().count(" ticks") > ended:
            ended, began_s = ended + 1, mended_s
            watcher.call("fold/start")
        watcher.until(watcher.is_moving)
        figures["resumed_after_s"] = round(time.monotonic() - mended_s, 1)
    watcher.until(lambda: log.read_text().count(" ticks") > ended)
    folded = ": folded" in log.read_text().rpartition(" ticks")[0].splitlines()[-1]
    return figures | {"folded": folded, "largest_step_rad": watcher.steps_rad(began_s).max()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay-ms", type=float, default=25, help="each way")
    delay_ms = parser.parse_args().delay_ms
    in_namespaces("nm")
    holder = ["unshare", "-nm", "sh", "-c", "echo; exec cat"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host,
    ):
        assert host.stdout
        host.stdout.readline()
        there = ["nsenter", "-t", str(host.pid), "-n", "-m", "--preserve-credentials"]
        cable = Cable(delay_ms / 1000)
        shell(f"ip link set far netns {host.pid}", *_wire("near", 1))
        shell(*_wire("far", 2), prefix=there)
        threading.Thread(target=cable.carry, daemon=True).start()
        log, words = Path(folder, "robot.log"), ("sim.launch.py", "network:=subnet")
        policy = ("nodes:=policy", "checkpoint:=shipped")
        with (
            launched(Path(folder, "policy.log"), *words, *policy, prefix=there),
            launched(log, *words, "nodes:=robot") as robot,
        ):
            watcher = Watcher("joint_commands")
            watcher.launch = robot
            attempts = [_attempt(watcher, cable, log, cut_s) for cut_s in _CUTS_S]
    faults = [
        f"the arms did not hold, or jumped, at the cut of {each['cut_s']} s"
        for each in attempts
        if each.get("held") is False or each["largest_step_rad"] > MAX_SPEED_RAD_S / 30 + 1e-6
    ]
    conclude({"delay_ms": delay_ms, "carried_mb": cable.bytes / 1e6, "attempts": attempts}, faults)


if __name__ == "__main__":
    main()
