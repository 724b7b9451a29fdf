"""Linear layers that multiply in FP8 (E4M3), with a scale for each token and each output."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from fold_policy.gpu.launching import get_launch_options, wait_for_inputs
from fold_policy.network.model import Network

_DTYPE = torch.float8_e4m3fn


class Float8Linear(nn.Module):
    """Keeps the bfloat16 weights too: the kernels for few rows read those."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.in_features = linear.in_features
        self.out_features = linear.out_features
        self.weight = linear.weight
        self._quantised_weight, self._weight_scales = quantise_rows(linear.weight)

    def forward(self, x: Tensor) -> Tensor:
        quantised, scales = quantise_rows(x.flatten(0, -2))
        out = torch._scaled_mm(
            quantised,
            self._quantised_weight.T,
            scales,
            self._weight_scales.T,
            out_dtype=x.dtype,
            use_fast_accum=True,
        )
        return out.unflatten(0, x.shape[:-1])


def quantise_prefix(network: Network) -> None:
    """Multiply the prefix tower's MLPs in FP8. They hold three quarters of a plan's arithmetic."""
    for layer in network.prefix.layers:
        for name in ("gate_up", "down"):
            setattr(layer, name, Float8Linear(getattr(layer, name)))


def quantise_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return (n, width) `rows` in FP8, and the (n, 1) float32 scales that restore them."""
    row_count, width = rows.shape
    quantised = rows.new_empty(rows.shape, dtype=_DTYPE)
    scales = rows.new_empty(row_count, 1, dtype=torch.float32)
    block_width = triton.next_power_of_2(width)
    _quantise_kernel[row_count,](
        rows.contiguous(),
        quantised,
        scales,
        width,
        block_width,
        torch.finfo(_DTYPE).max,
        num_warps=min(16, max(4, block_width // 1024)),
        **get_launch_options(rows),
    )
    return quantised, scales


@triton.jit
def _quantise_kernel(
    rows: tl.tensor,
    quantised: tl.tensor,
    scales: tl.tensor,
    width: tl.constexpr,
    block_width: tl.constexpr,
    max_value: tl.constexpr,
    overlap: tl.constexpr,
) -> None:
    columns = tl.arange(0, block_width)
    offsets = tl.program_id(0) * width + columns
    wait_for_inputs(overlap)

    values = tl.load(rows + offsets, columns < width, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values)), 1e-12) / max_value
    tl.store(quantised + offsets, values * (1 / scale), columns < width)
    tl.store(scales + tl.program_id(0), scale)
