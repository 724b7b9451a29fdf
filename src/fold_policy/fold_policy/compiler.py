"""Compiles one stage of inference into a library for this CPU. `kernels.py` runs this."""

import functools
import io
import json
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fold_core.files import replacing
from fold_policy import stages
from fold_policy.architecture import Architecture
from fold_policy.network.model import Network

CPU_OPTIONS: dict[str, Any] = {"cpp.enable_floating_point_contract_flag": "fast"}
_MOST_ROWS = 1024


class _Bound(nn.Module):
    def __init__(self, stage: Callable[..., list[Tensor]], network: Network) -> None:
        super().__init__()
        self.stage, self.network = stage, network

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        return self.stage(self.network, *tensors)


class _Weightless(nn.Module):
    """Takes the weights as arguments, so that one library serves every checkpoint of its size."""

    def __init__(self, bound: _Bound) -> None:
        super().__init__()
        self._names = [name for name, _ in bound.named_parameters()]
        self._call = functools.partial(torch.func.functional_call, bound)

    def forward(self, weights: list[Tensor], tensors: list[Tensor]) -> list[Tensor]:
        return self._call(dict(zip(self._names, weights, strict=True)), tuple(tensors))


@torch.no_grad()
def build(order: dict[str, Any], path: Path) -> None:
    stage, network = getattr(stages, order["stage"]), Network(Architecture(**order["architecture"]))
    weights = [
        weight.detach().to(getattr(torch, dtype))
        for weight, dtype in zip(network.parameters(), order["weights"], strict=True)
    ]
    examples = [
        torch.zeros(shape, dtype=getattr(torch, dtype)) for shape, dtype in order["arguments"]
    ]
    sizes = {name: torch.export.Dim(name, max=_MOST_ROWS) for name in "BM"}
    shapes = [
        {axis: sizes[name] for axis, name in enumerate(axes) if name in sizes}
        for axes in stages.AXES[stage]
    ]
    program = torch.export.export(
        _Weightless(_Bound(stage, network)),
        (weights, examples),
        dynamic_shapes=([None] * len(weights), shapes),
    )
    torch._inductor.aoti_compile_and_package(
        program,
        package_path=(package := io.BytesIO()),
        inductor_configs=CPU_OPTIONS | {"cpp.threads": 1},
    )
    # The library alone: a package is unpacked at each load, and a kill would leave that behind.
    with zipfile.ZipFile(package) as files, replacing(path) as draft:
        [library] = [name for name in files.namelist() if name.endswith(".so")]
        draft.write_bytes(files.read(library))


if __name__ == "__main__":
    build(json.loads(sys.argv[1]), Path(sys.argv[2]))
