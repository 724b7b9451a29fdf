"""A stage of inference as CUDA graphs, so that its hundreds of kernels start with one call."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

_MAX_GRAPH_COUNT = 32

type Signature = tuple[tuple[torch.Size, torch.dtype], ...]


class GraphedStage:
    """Captures one graph for each combination of argument shapes, at its first use."""

    def __init__(self, stage: Callable[..., list[Tensor]], device: torch.device) -> None:
        self._stage = stage
        self._device = device
        # The graphs can share their working memory, because outputs are copied out at once.
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)
        self._get_graph = functools.lru_cache(_MAX_GRAPH_COUNT)(self._capture)

    @torch.inference_mode()
    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        signature = tuple((argument.shape, argument.dtype) for argument in arguments)
        graph, inputs, outputs = self._get_graph(signature)
        _copy_all(inputs, list(arguments))
        graph.replay()
        results = [torch.empty_like(output) for output in outputs]
        _copy_all(results, outputs)
        return results

    def _capture(
        self, signature: Signature
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], list[Tensor]]:
        inputs = [
            torch.zeros(shape, dtype=dtype, device=self._device) for shape, dtype in signature
        ]
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._stage(
                *inputs
            )  # compiles kernels and allocates workspaces, which a capture cannot
        with torch.cuda.graph(
            graph, self._memory_pool, self._stream, capture_error_mode="thread_local"
        ):
            outputs = self._stage(*inputs)
        return graph, inputs, outputs


def _copy_all(destinations: list[Tensor], sources: list[Tensor]) -> None:
    """Copy with one kernel for each dtype."""
    for dtype in {source.dtype for source in sources}:
        torch._foreach_copy_(
            [destination for destination in destinations if destination.dtype == dtype],
            [source for source in sources if source.dtype == dtype],
        )
