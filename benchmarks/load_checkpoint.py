"""Times loading a checkpoint and planning one chunk, and reports peak memory.

./foldbot run python benchmarks/load_checkpoint.py CHECKPOINT [NAME=VALUE ...]
"""

import resource
import sys
import time

import numpy as np

from fold_core.arm import HOME_RAD
from fold_core.garments import GarmentType
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_policy import sources
from fold_policy.policy import Policy


def report(what: str, began_s: float) -> float:
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{what:<32}{time.perf_counter() - began_s:8.2f} s   peak so far {peak_gb:5.2f} GB")
    return time.perf_counter()


def main(name: str, *overrides: str) -> None:
    clock_s = time.perf_counter()
    folder = sources.resolve(name)
    clock_s = report("convert, unless cached", clock_s)
    policy = Policy.load(folder, overrides)
    weights_gb = sum(weight.nbytes for weight in policy.network.parameters()) / 1e9
    clock_s = report(f"load {weights_gb:.2f} GB of weights", clock_s)
    images = list(np.random.default_rng(0).integers(256, size=(3, 480, 640, 3), dtype=np.uint8))
    garment_type = GarmentType.TOP_SHORT
    knobs = policy.card.knobs[garment_type]
    plan = policy.plan(
        Request(Observation(images, HOME_RAD), garment_type, np.empty((0, 12)), knobs, 0)
    )
    report(f"chunk: guidance {knobs.guidance_scale:g}, best of {knobs.candidates}", clock_s)
    if not np.isfinite(plan.chunk_rad).all():
        sys.exit("the chunk is not finite")


if __name__ == "__main__":
    main(*sys.argv[1:])
