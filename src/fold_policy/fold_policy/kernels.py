"""Makes the stages of inference quick, in the way that suits the device and the network's size.

| Where | What costs | Remedy |
| GPU | Launching kernels | torch.compile with CUDA graphs, or the Triton kernels in `gpu/` |
| CPU, small network | Python, between tiny products | A library compiled ahead of time, on disk |
| CPU, large network | The products themselves | Weights laid out for oneDNN: see `packed.py` |
"""

import functools
import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from fold_core.errors import FoldbotError
from fold_core.files import cache_folder
from fold_policy import stages
from fold_policy.card import Compilation
from fold_policy.gpu.graphs import GraphedStage
from fold_policy.network.model import Network

type Stage = Callable[..., list[Tensor]]

LARGE_FROM = 10_000_000  # parameters
_WORTH_COMPILING = range(500_000, LARGE_FROM)  # a smaller network is quick as it is
_log = logging.getLogger(__name__)


def size_of(network: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


def can_compile(network: Network, device: torch.device) -> bool:
    pays = device.type == "cuda" or size_of(network) in _WORTH_COMPILING
    return pays and bool(shutil.which("c++"))


def prepared(stage: Stage, network: Network, *, compiled: Compilation) -> Stage:
    """`stage`, without its first argument. It is compiled when it is first called."""
    if not compiled:
        return functools.partial(stage, network)
    if compiled == "triton":
        return GraphedStage(functools.partial(stage, network), network.current_query.device)
    return (with_graphs if network.current_query.is_cuda else _AheadOfTime)(stage, network)


def with_graphs(stage: Stage, network: Network, **options: Any) -> Stage:
    run = torch.compile(stage, fullgraph=True, **(options or {"mode": "reduce-overhead"}))

    def call(*tensors: Tensor) -> list[Tensor]:
        for tensor, axes in zip(tensors, stages.AXES[stage], strict=True):
            for chunks in re.finditer("M", axes):  # the one size that a knob can change
                torch._dynamo.maybe_mark_dynamic(tensor, chunks.start())
        torch.compiler.cudagraph_mark_step_begin()
        return [each.clone() for each in run(network, *tensors)]  # a replay overwrites its outputs

    return call


class _AheadOfTime:
    """Loading this takes milliseconds, where torch.compile takes seconds with its cache warm."""

    def __init__(self, stage: Stage, network: Network) -> None:
        self._stage, self._architecture = stage, network.architecture
        self._library: Any = None
        self._weights = [weight.detach() for weight in network.parameters()]

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        self._library = self._library or self._load(tensors)
        return self._library.run([*self._weights, *(each.contiguous() for each in tensors)])

    def _load(self, tensors: Sequence[Tensor]) -> Any:
        # Traced at a size of 1, an axis would stay at 1.
        shapes = [
            [
                {"B": 2, "M": 5}.get(axes[axis : axis + 1], size)
                for axis, size in enumerate(each.shape)
            ]
            for each, axes in zip(tensors, stages.AXES[self._stage], strict=True)
        ]
        order = json.dumps(
            {
                "stage": self._stage.__name__,
                "architecture": self._architecture.model_dump(),
                "weights": [_dtype(each) for each in self._weights],
                "arguments": list(zip(shapes, map(_dtype, tensors), strict=True)),
            }
        )
        path = cache_folder("kernels") / f"{_fingerprint(order)}.so"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _log.info(
                    f"Compiling the policy's `{self._stage.__name__}` for this processor, once"
                )
                _compile(order, path)
        return torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1)


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _fingerprint(order: str) -> str:
    here = Path(__file__).parent
    sources = [here / "compiler.py", here / "stages.py", *sorted(here.glob("network/*.py"))]
    processor = re.findall("^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.M)[:1]
    facts = order, [path.read_bytes() for path in sources], torch.__version__, processor
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _compile(order: str, path: Path) -> None:
    """In another process: the compiler brings an LLVM that crashes beside the one of Mesa."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "fold_policy.compiler", order, path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise FoldbotError(
            f"{done.stderr[-2000:]}\nThe policy did not compile. To run without: set compiled=false"
        )
