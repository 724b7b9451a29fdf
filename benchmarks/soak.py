"""Back-to-back attempts through ROS with recording on: are frames lost, and does anything leak?

    ./foldbot run python benchmarks/soak.py --minutes 10 image_size:=640x480
    ./foldbot run python benchmarks/soak.py --minutes 2 --rigs 2   # side by side, in namespaces

Other words go to `sim.launch.py`. Each bag is checked and then deleted. It exits 1 on any fault.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from harness import conclude, launched

from fold_bringup.isolation import enter_private_domain
from fold_core.results import FIRST_TEST_SEED
from fold_dagger.bag_reader import Bag

_MOST_GROWTH_MB, _QUARTERS = 20, 4
_FAULTS = ("lost_frames", "missing_from_bags", "surplus_in_bags", "leaked_processes")


def soak(minutes: float, arguments: list[str], folder: Path) -> dict[str, Any]:
    result = folder / "result.json"
    words = [
        "record:=true",
        "episodes:=1000000",
        f"bag_dir:={folder}/bags",
        f"result_dir:={folder}",
    ]
    attempts: list[dict[str, Any]] = []
    memory_mb: dict[str, list[float]] = defaultdict(list)
    with launched(folder / "launch.log", "sim.launch.py", *words, *arguments) as launch:
        while len(attempts) < _QUARTERS or _recorded_s(attempts) < 60 * minutes:
            time.sleep(1)
            if launch.poll() is not None:
                sys.exit("the launch ended by itself")
            nodes = psutil.Process(launch.pid).children()
            ended = json.loads(result.read_bytes())["episodes"] if result.exists() else []
            for each in ended[len(attempts) :]:
                attempts.append(each | _taken_off_the_disk(Path(each["bag"]), each["steps"]))
                for node in nodes:
                    memory_mb[Path(node.cmdline()[1]).name].append(node.memory_info().rss / 1e6)
    # The second quarter against the last: the first is warming up.
    quarters = {name: np.array_split(each, _QUARTERS) for name, each in memory_mb.items()}
    return {
        "attempts": len(attempts),
        "folded": sum(each["success"] for each in attempts),
        **{
            name: sum(each[name] for each in attempts)
            for name in ("steps", *_FAULTS[:3], "starved_ticks", "bags_gb")
        },
        "lowest_rate_hz": min(each["rate_hz"] for each in attempts),
        "longest_tick_s": max(each["longest_tick_s"] for each in attempts),
        "memory_mb": {name: round(each[3].max()) for name, each in quarters.items()},
        "growth_mb": {name: round(q[3].max() - q[1].max(), 1) for name, q in quarters.items()},
        "leaked_processes": [node.pid for node in nodes if node.is_running()],
    }


def _recorded_s(attempts: list[dict[str, Any]]) -> float:
    return sum(each["steps"] / each["rate_hz"] for each in attempts)


def _taken_off_the_disk(path: Path, steps: int) -> dict[str, float]:
    bag, size = Bag(path), sum(each.stat().st_size for each in path.iterdir())
    shutil.rmtree(path)
    extras = [bag.counts[topic] - steps for topic in bag.needed]
    return {
        "missing_from_bags": sum(max(0, -each) for each in extras),
        "surplus_in_bags": sum(max(0, each) for each in extras),  # as from another rig
        "bags_gb": size / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="of recording")
    parser.add_argument("--rigs", type=int, default=1)
    options, arguments = parser.parse_known_args()

    def run(rig: int) -> dict[str, Any]:
        own = [f"namespace:=soak{rig}", f"seed:={FIRST_TEST_SEED + 10_000 * rig}"]
        with tempfile.TemporaryDirectory() as folder:
            return soak(options.minutes, [*own, *arguments], Path(folder))

    enter_private_domain()
    shared_before = set(Path("/dev/shm").iterdir())
    with ThreadPoolExecutor(options.rigs) as pool:
        rigs = list(pool.map(run, range(options.rigs)))
    faults = [name for name in _FAULTS if any(each[name] for each in rigs)]
    growths = [pair for each in rigs for pair in each["growth_mb"].items()]
    faults += [f"the {node} grew" for node, grown_mb in growths if grown_mb > _MOST_GROWTH_MB]
    faults += [f"{path} was left" for path in set(Path("/dev/shm").iterdir()) - shared_before]
    conclude({"rigs": rigs}, faults)


if __name__ == "__main__":
    main()
