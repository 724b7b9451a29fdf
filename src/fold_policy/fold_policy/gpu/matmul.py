"""Matrix products for few rows, where reading the weights takes longer than multiplying them.

With more rows than any tile is meant for, cuBLAS multiplies and only the epilogue runs here.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from fold_policy.gpu.launching import (
    get_launch_options,
    has_large_shared_memory,
    wait_for_inputs,
)
from fold_policy.network.operations import Rope


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int = 0  # at 0, the kernel is given the product
    warps: int = 4
    stages: int = 3
    splits: int = 1  # of the inner dimension, among programs


# By the maximum row count. Sized for an H100, but not tuned by measurement.
ROPE_TILES = {32: Tile(32, 16, 128, 4, 4), 256: Tile(64, 32, 128, 4, 3)}
GEGLU_TILES = {32: Tile(32, 32, 128, 4, 4), 256: Tile(64, 64, 64, 4, 4)}
SPLIT_TILES = {32: Tile(32, 32, 128, 4, 4, 4), 256: Tile(64, 64, 64, 4, 4, 2)}
EPILOGUE_TILE = Tile(16, 128)


def project_with_rope(x: Tensor, qkv: nn.Linear, rope: Rope) -> Tensor:
    """Return `qkv(x)` as (..., H + 2, d), with every head but the last one rotated."""
    half_size = rope[0].shape[-1]
    cos, sin = (table.reshape(-1, half_size) for table in rope)
    out = x.new_empty(*x.shape[:-1], qkv.out_features)
    _launch_paired(x, qkv, out, half_size, ROPE_TILES, cos, sin)
    return out.unflatten(-1, (-1, 2 * half_size))


def project_with_geglu(x: Tensor, gate_up: nn.Linear) -> Tensor:
    half_size = gate_up.out_features // 2
    out = x.new_empty(*x.shape[:-1], half_size)
    _launch_paired(x, gate_up, out, half_size, GEGLU_TILES)
    return out


def project_in_splits(x: Tensor, linear: nn.Linear) -> Tensor:
    """Return (splits, rows, out_features) terms that sum to `linear(x)`, which has no bias.

    Splitting the inner dimension occupies every multiprocessor although the output is small.
    """
    x = x.flatten(0, -2).contiguous()
    tile = _select_tile(SPLIT_TILES, x)
    if not tile.depth:
        return linear(x)[None]
    out = x.new_empty(tile.splits, len(x), linear.out_features, dtype=torch.float32)
    grid = triton.cdiv(len(x), tile.rows), triton.cdiv(linear.out_features, tile.columns)
    _split_kernel[*grid, tile.splits](
        x,
        linear.weight,
        out,
        len(x),
        linear.in_features,
        linear.out_features,
        triton.cdiv(linear.in_features, tile.splits * tile.depth),
        **_get_tile_options(tile, x),
    )
    return out


def _select_tile(tiles: dict[int, Tile], x: Tensor) -> Tile:
    suitable = (tile for max_row_count, tile in tiles.items() if len(x) <= max_row_count)
    tile = next(suitable, EPILOGUE_TILE)
    if has_large_shared_memory(x.device):
        return tile
    return tile._replace(depth=min(tile.depth, 64), stages=3)


def _get_tile_options(tile: Tile, x: Tensor) -> dict[str, int]:
    return get_launch_options(x) | {
        "block_rows": tile.rows,
        "block_columns": tile.columns,
        "block_depth": tile.depth,
        "num_warps": tile.warps,
        "num_stages": tile.stages,
    }


def _launch_paired(
    x: Tensor,
    linear: nn.Linear,
    out: Tensor,
    half_size: int,
    tiles: dict[int, Tile],
    cos: Tensor | None = None,
    sin: Tensor | None = None,
) -> None:
    x = x.flatten(0, -2).contiguous()
    tile = _select_tile(tiles, x)
    grid = triton.cdiv(len(x), tile.rows), triton.cdiv(linear.out_features // 2, tile.columns)
    _paired_kernel[grid](
        x if tile.depth else linear(x),
        linear.weight,
        cos,
        sin,
        out,
        len(x),
        1 if cos is None else len(cos),
        linear.in_features,
        linear.out_features,
        half_size,
        **_get_tile_options(tile, x),
    )


@triton.jit
def _load_block(
    pointer: tl.tensor, rows: tl.tensor, is_row: tl.tensor, columns: tl.tensor, width: tl.constexpr
) -> tl.tensor:
    """Load `rows` by `columns` of a contiguous matrix, with zeros outside it."""
    mask = is_row[:, None] & (columns < width)[None, :]
    return tl.load(pointer + rows[:, None] * width + columns[None, :], mask, 0.0)


@triton.jit(do_not_specialize=["row_count", "table_row_count"])
def _paired_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    table_row_count: tl.tensor,
    in_features: tl.constexpr,
    out_features: tl.constexpr,
    half_size: tl.constexpr,
    block_rows: tl.constexpr,
    block_columns: tl.constexpr,
    block_depth: tl.constexpr,
    overlap: tl.constexpr,
) -> None:
    """Compute pairs of columns that are `half_size` apart, and apply RoPE or GeGLU to each."""
    rows = tl.program_id(0) * block_rows + tl.arange(0, block_rows)
    pairs = tl.program_id(1) * block_columns + tl.arange(0, block_columns)
    is_row = rows < row_count
    is_pair = pairs < out_features // 2
    low_columns = pairs // half_size * 2 * half_size + pairs % half_size
    high_columns = low_columns + half_size
    wait_for_inputs(overlap)

    if block_depth == 0:
        low = _load_block(x, rows, is_row, low_columns, out_features).to(tl.float32)
        high = _load_block(x, rows, is_row, high_columns, out_features).to(tl.float32)
    else:
        low = tl.zeros((block_rows, block_columns), tl.float32)
        high = tl.zeros((block_rows, block_columns), tl.float32)
        for start in range(0, in_features, block_depth):
            inner = start + tl.arange(0, block_depth)
            inputs = _load_block(x, rows, is_row, inner, in_features)
            low_weights = _load_block(weight, low_columns, is_pair, inner, in_features)
            high_weights = _load_block(weight, high_columns, is_pair, inner, in_features)
            low = tl.dot(inputs, tl.trans(low_weights), low)
            high = tl.dot(inputs, tl.trans(high_weights), high)

    mask = is_row[:, None] & is_pair[None, :]
    if cos is None:
        gelu = low * tl.sigmoid(1.5957691216 * (low + 0.044715 * low * low * low))  # sqrt(8 / pi)
        tl.store(out + rows[:, None] * half_size + pairs[None, :], gelu * high, mask)
    else:
        table_offsets = (rows % table_row_count)[:, None] * half_size + (pairs % half_size)[None, :]
        is_rotated = (pairs < out_features // 2 - half_size)[None, :]
        cosines = tl.load(cos + table_offsets, is_rotated, 1.0)
        sines = tl.load(sin + table_offsets, is_rotated, 0.0)
        row_starts = out + rows[:, None] * out_features
        tl.store(row_starts + low_columns[None, :], low * cosines - high * sines, mask)
        tl.store(row_starts + high_columns[None, :], high * cosines + low * sines, mask)


@triton.jit(do_not_specialize=["row_count"])
def _split_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    in_features: tl.constexpr,
    out_features: tl.constexpr,
    blocks_per_split: tl.constexpr,
    block_rows: tl.constexpr,
    block_columns: tl.constexpr,
    block_depth: tl.constexpr,
    overlap: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * block_rows + tl.arange(0, block_rows)
    columns = tl.program_id(1) * block_columns + tl.arange(0, block_columns)
    split = tl.program_id(2)
    is_row = rows < row_count
    is_column = columns < out_features
    wait_for_inputs(overlap)

    total = tl.zeros((block_rows, block_columns), tl.float32)
    for block in range(blocks_per_split):
        inner = (split * blocks_per_split + block) * block_depth + tl.arange(0, block_depth)
        inputs = _load_block(x, rows, is_row, inner, in_features)
        weights = _load_block(weight, columns, is_column, inner, in_features)
        total = tl.dot(inputs, tl.trans(weights), total)
    offsets = (split * row_count + rows[:, None]) * out_features + columns[None, :]
    tl.store(out + offsets, total, is_row[:, None] & is_column[None, :])
