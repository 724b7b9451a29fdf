"""What a benchmark is given, how it takes the time, and the result that it leaves."""

import importlib
import json
import os
import platform
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fold_core.errors import FoldbotError
from fold_core.files import write_json

type Figures = dict[str, Any]

OUR_OWN = ("small", "medium")  # the presets that are far smaller than any peer


@dataclass(frozen=True)
class Trial:
    preset: str
    device: str
    size: int  # multiplies the usual amount of work
    folder: Path  # scratch space that both sides share


def median_s(work: Callable[[], object], repeats: int) -> float:
    """After one run that is not counted."""
    work()
    return statistics.median(timed_s(work) for _ in range(repeats))


def timed_s(work: Callable[[], object]) -> float:
    began_s = time.perf_counter()
    work()
    return time.perf_counter() - began_s


def run(name: str, sides: Sequence[str], out: Path, preset: str, device: str, size: int) -> Figures:
    """A side that is left out is taken from any earlier result of the same trial."""
    module, path = importlib.import_module(f"fold_bringup.bench.{name}"), out / "result.json"
    terms = {"bench": name, "preset": preset, "device": device, "size": size, "machine": _machine()}
    earlier = json.loads(path.read_bytes()) if path.exists() and len(sides) == 1 else {}
    result: Figures = earlier if earlier.items() >= terms.items() else terms
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as folder:
        for side in sides:
            try:
                figures = getattr(module, side)(Trial(preset, device, size, Path(folder).resolve()))
            except ModuleNotFoundError as error:
                hint = ". Add --only ours, or install lerobot[pi]" * (side == "peer")
                raise FoldbotError(f"this benchmark needs {error.name}{hint}") from None
            result[side] = figures | {"torch": version("torch")}
    is_whole = {"ours", "peer"} <= result.keys()
    result["speedup"] = result["peer"]["seconds"] / result["ours"]["seconds"] if is_whole else None
    write_json(path, result)
    return result


def _machine() -> str:
    names = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return f"{len(os.sched_getaffinity(0))} cores of {next(iter(names), platform.machine())}"
