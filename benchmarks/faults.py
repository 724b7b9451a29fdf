"""Faults in the graph, on emulated servos: does an arm jump, or a saved bag go, or a start fail?

    ./foldbot run python benchmarks/faults.py kill --times 30   # each node in turn, at any moment
    ./foldbot run python benchmarks/faults.py disk              # the bags' disk fills up
    ./foldbot run python benchmarks/faults.py clock             # the date jumps

It exits 1 on any fault.
"""

import argparse
import itertools
import random
import re
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from harness import Watcher, conclude, in_namespaces, launched, shell

from fold_bringup.isolation import enter_private_domain
from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.name_map import NameMap
from fold_dagger.bag_episodes import read_episode

_NODES = ("policy", "executor", "driver", "recorder", "dagger", "leaders")
# The goals are sampled at the driver's own rate, so one sample can span two of its steps.
_LARGEST_STEP_RAD = 2 * 4.5 / 20 + 0.01
_HOLDS_WITHIN_S = 0.5


class Trial:
    def __init__(self, folder: Path) -> None:
        self.folder, self.log, self.bags = folder, folder / "launch.log", folder / "bags"
        self.watcher, self.faults, self.saved = Watcher(topics.EMULATOR_GOALS), list[str](), 0

    @contextmanager
    def launch(self, *prefix: str) -> Iterator[subprocess.Popen[bytes]]:
        """Afterwards, every bag that was reported saved must open."""
        words = (f"rig:={self.folder}/rig.yaml", "checkpoint:=shipped", f"bag_dir:={self.bags}")
        with launched(self.log, "real.launch.py", "dagger:=true", *words, prefix=prefix) as launch:
            self.watcher.launch = launch
            self.hears("Ready. To fold")
            yield launch
        for bag in re.findall(r"Saved ([^,\n]+)", self.log.read_text()):
            self.saved += 1
            try:
                read_episode(Path(bag), NameMap())
            except FoldbotError as error:
                self.faults.append(str(error))

    def hears(self, text: str, times: int = 1) -> None:
        self.watcher.until(lambda: self.log.read_text().count(text) >= times)

    def start(self) -> None:
        """Returns once the policy has driven for a second."""
        watcher, bags = self.watcher, len(list(self.bags.glob("*")))
        if not (answer := watcher.call(topics.START)).success:
            sys.exit(f"a start failed: {answer.message}")
        watcher.until(lambda: len(list(self.bags.glob("*"))) > bags)
        watcher.wait(1)

    def save_one(self) -> None:
        saved = self.log.read_text().count(" ticks")
        self.start()
        self.watcher.call(topics.NOT_FOLDED)
        self.hears(" ticks", saved + 1)  # said once the bag is saved

    def check_hold(self, cause: str) -> None:
        held_s = time.monotonic() + _HOLDS_WITHIN_S
        self.watcher.wait(_HOLDS_WITHIN_S + 1)
        steps_rad = self.watcher.steps_rad(held_s)
        if steps_rad.any() or not len(steps_rad):
            self.faults.append(f"the arms did not hold after {cause}")


def kill(trial: Trial, times: int) -> None:
    rng = random.Random(0)
    for victim in itertools.islice(itertools.cycle(_NODES), times):
        with trial.launch() as launch:
            trial.save_one()
            trial.watcher.call(topics.START)
            trial.watcher.wait(rng.uniform(0, 4))
            nodes, trial.watcher.launch = psutil.Process(launch.pid).children(), None
            next(each for each in nodes if Path(each.cmdline()[1]).name == victim).kill()
            trial.check_hold(f"the {victim} was killed")
            launch.wait()


def disk(trial: Trial, _: int) -> None:
    trial.bags.mkdir()
    shell(f"mount -t tmpfs -o size=200m tmpfs '{trial.bags}'")
    try:
        with trial.launch():
            trial.save_one()
            trial.start()
            ballast = trial.bags / "ballast"
            subprocess.run(["cp", "/dev/zero", ballast], stderr=subprocess.DEVNULL)
            trial.hears("No space left")
            trial.check_hold("the disk filled up")
            ballast.unlink()
            trial.save_one()
    finally:
        shell(f"umount '{trial.bags}'")


def clock(trial: Trial, _: int) -> None:
    """Only the launch's processes see the date change."""
    shift, library = trial.folder / "shift", trial.folder / "shifted_date.so"
    shift.write_bytes(bytes(8))
    source = Path(__file__).with_name("shifted_date.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    with trial.launch("env", f"LD_PRELOAD={library}", f"DATE_SHIFT_FILE={shift}"):
        for jumps, hours in enumerate((-5, 5), 1):
            trial.start()
            with shift.open("r+b") as file:
                file.write(struct.pack("q", 3600 * hours))
            trial.check_hold(f"the date went to {hours:+} hours")
            trial.hears("the clock jumped", jumps)
            trial.save_one()
    trial.faults += re.findall(r"Saved .* lost messages", trial.log.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=["kill", "disk", "clock"])
    parser.add_argument("--times", type=int, default=30, help="for kill")
    options = parser.parse_args()
    if options.fault == "disk":
        in_namespaces("m")
    enter_private_domain()
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, "-m", "fold_bringup", "emulate", "--out", folder]) as rig,
    ):
        try:
            trial = Trial(Path(folder))
            trial.watcher.until(Path(folder, "rig.yaml").exists)
            {"kill": kill, "disk": disk, "clock": clock}[options.fault](trial, options.times)
        finally:
            rig.terminate()
    if (largest_rad := trial.watcher.steps_rad().max()) > _LARGEST_STEP_RAD:
        trial.faults.append("an arm jumped")
    conclude({"bags_saved": trial.saved, "largest_step_rad": largest_rad}, trial.faults)


if __name__ == "__main__":
    main()
