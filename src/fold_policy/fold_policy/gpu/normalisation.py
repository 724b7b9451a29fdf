"""The residual addition and the norm after it, in one kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fold_policy.gpu.launching import get_launch_options, wait_for_inputs
from fold_policy.network.operations import EPSILON

WARPS = 8


def add_and_normalise(
    x: Tensor,  # (..., width)
    terms: Tensor,  # (splits, rows, width)
    gate: Tensor | None,
    gain: Tensor,
    shift: Tensor | None,
    *,
    subtract_mean: bool,
) -> tuple[Tensor, Tensor]:
    """Return x + gate * sum(terms), and that after an RMS norm or, with `subtract_mean`, a layer
    norm. Equal runs of rows share each row of `gate`, `gain` and `shift`.
    """
    split_count, row_count, width = terms.shape
    x = x.contiguous()
    total = torch.empty_like(x)
    normalised = torch.empty_like(x)
    gate, gains, shift = (
        None if parameter is None else parameter.reshape(-1, width)
        for parameter in (gate, gain, shift)
    )
    assert gains is not None
    _add_and_normalise_kernel[row_count,](
        x,
        terms,
        gate,
        gains,
        shift,
        total,
        normalised,
        *(0 if parameter is None else parameter.stride(0) for parameter in (gate, gains, shift)),
        row_count // len(gains),
        width,
        triton.next_power_of_2(width),
        split_count,
        subtract_mean,
        EPSILON,
        num_warps=WARPS,
        **get_launch_options(x),
    )
    return total, normalised


@triton.jit(do_not_specialize=["rows_per_group"])
def _add_and_normalise_kernel(
    x: tl.tensor,
    terms: tl.tensor,
    gate: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    total_out: tl.tensor,
    normalised_out: tl.tensor,
    gate_stride: tl.tensor,
    gain_stride: tl.tensor,
    shift_stride: tl.tensor,
    rows_per_group: tl.tensor,
    width: tl.constexpr,
    block_width: tl.constexpr,
    split_count: tl.constexpr,
    subtract_mean: tl.constexpr,
    epsilon: tl.constexpr,
    overlap: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    group = row // rows_per_group
    columns = tl.arange(0, block_width)
    mask = columns < width
    offsets = row * width + columns
    wait_for_inputs(overlap)

    # Every load comes before the first reduction, so that their latencies overlap.
    residual = tl.load(x + offsets, mask, 0.0)
    gains = tl.load(gain + group * gain_stride + columns, mask, 0.0)
    shifts = tl.zeros((block_width,), tl.float32)
    if shift is not None:
        shifts += tl.load(shift + group * shift_stride + columns, mask, 0.0)
    update = tl.zeros((block_width,), tl.float32)
    for split in tl.static_range(split_count):
        update += tl.load(terms + split * tl.num_programs(0) * width + offsets, mask, 0.0)
    if gate is not None:
        update *= tl.load(gate + group * gate_stride + columns, mask, 0.0)
    total = (residual + update).to(residual.dtype)
    tl.store(total_out + offsets, total, mask)

    values = total.to(tl.float32)
    if subtract_mean:
        values = tl.where(mask, values - tl.sum(values) / width, 0.0)
    unit = values * tl.rsqrt(tl.sum(values * values) / width + epsilon)
    tl.store(normalised_out + offsets, unit * gains + shifts, mask)
