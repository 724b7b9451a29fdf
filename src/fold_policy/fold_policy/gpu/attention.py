"""Multi-query attention with the keys split among programs, and XSA where the splits are merged.

All heads of a token share one key and one value, so a (token, head) pair is one row of queries.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fold_policy.gpu.launching import get_launch_options, has_large_shared_memory, wait_for_inputs
from fold_policy.network.operations import EPSILON


class AttentionTile(NamedTuple):
    rows: int
    keys: int
    max_splits: int  # of the prefix's keys
    warps: int = 4
    stages: int = 2
    merged_rows: int = 1
    merge_warps: int = 4


# By the maximum number of query rows. Sized for an H100, but not tuned by measurement.
TILES = {
    256: AttentionTile(32, 64, 15),
    2048: AttentionTile(64, 64, 4, merged_rows=4),
    2**31: AttentionTile(64, 64, 1, merged_rows=8),
}


def attend_in_splits(
    q: Tensor,  # (B, M, T, H, d)
    prefix_keys: Tensor,  # (B, P, d)
    prefix_values: Tensor,
    mask: Tensor,  # (B, M, T, P) bool; may be expanded
    own_keys: Tensor | None,  # (B, M, T, d): each chunk also attends to these, with no mask
    own_values: Tensor,  # (B, M, T, d)
    xsa: bool,
) -> Tensor:
    """Return (B, M, T, H, d). Each pair of keys and values must have equal token strides."""
    batch_size, chunk_count, token_count, head_count, head_size = q.shape
    row_count = batch_size * chunk_count * token_count * head_count
    tile = next(tile for max_row_count, tile in TILES.items() if row_count <= max_row_count)
    if not has_large_shared_memory(q.device):
        tile = tile._replace(rows=min(tile.rows, 64), keys=32, warps=4, stages=2)
    key_block_count = triton.cdiv(prefix_keys.shape[1], tile.keys)
    blocks_per_split = triton.cdiv(key_block_count, tile.max_splits)
    split_count = triton.cdiv(key_block_count, blocks_per_split) + int(own_keys is not None)
    queries = q.flatten(0, 2)
    own_values = own_values.flatten(0, 2)
    partial_outputs = q.new_empty(split_count, row_count, head_size)
    log_sums = q.new_empty(split_count, row_count, dtype=torch.float32)
    options = get_launch_options(q) | {
        "head_count": head_count,
        "head_size": head_size,
        "block_size": max(16, triton.next_power_of_2(head_size)),
        "split_count": split_count,
    }
    row_block_count = triton.cdiv(token_count * head_count, tile.rows)
    _attend_kernel[row_block_count, split_count, batch_size * chunk_count](
        queries,
        prefix_keys,
        prefix_values,
        None if own_keys is None else own_keys.flatten(0, 2),
        own_values,
        mask,
        partial_outputs,
        log_sums,
        queries.stride(0),
        *prefix_keys.stride()[:2],
        own_values.stride(0),
        *mask.stride()[:3],
        chunk_count,
        token_count,
        prefix_keys.shape[1],
        blocks_per_split * tile.keys,
        block_rows=tile.rows,
        block_keys=tile.keys,
        num_warps=tile.warps,
        num_stages=tile.stages,
        **options,
    )
    out = q.new_empty(q.shape)
    _merge_kernel[triton.cdiv(row_count, tile.merged_rows),](
        partial_outputs,
        log_sums,
        own_values if xsa else None,
        out,
        own_values.stride(0),
        row_count,
        EPSILON,
        block_rows=tile.merged_rows,
        num_warps=tile.merge_warps,
        **options,
    )
    return out


@triton.jit(do_not_specialize=["chunk_count", "mask_batch_stride", "mask_chunk_stride"])
def _attend_kernel(
    queries: tl.tensor,
    prefix_keys: tl.tensor,
    prefix_values: tl.tensor,
    own_keys: tl.tensor,
    own_values: tl.tensor,
    mask: tl.tensor,
    partial_outputs: tl.tensor,
    log_sums: tl.tensor,
    query_stride: tl.tensor,
    prefix_batch_stride: tl.tensor,
    prefix_stride: tl.tensor,
    own_stride: tl.tensor,
    mask_batch_stride: tl.tensor,
    mask_chunk_stride: tl.tensor,
    mask_token_stride: tl.constexpr,
    chunk_count: tl.tensor,
    token_count: tl.constexpr,
    prefix_length: tl.constexpr,
    keys_per_split: tl.constexpr,
    head_count: tl.constexpr,
    head_size: tl.constexpr,
    block_size: tl.constexpr,
    split_count: tl.constexpr,
    block_rows: tl.constexpr,
    block_keys: tl.constexpr,
    overlap: tl.constexpr,
) -> None:
    """Online softmax over one split. With `own_keys`, those are the last split."""
    rows = tl.program_id(0) * block_rows + tl.arange(0, block_rows)
    split = tl.program_id(1)
    chunk = tl.program_id(2)
    scene = chunk // chunk_count
    is_row = rows < token_count * head_count
    tokens = tl.minimum(rows // head_count, token_count - 1)
    features = tl.arange(0, block_size)
    is_feature = (features < head_size)[None, :]
    mask += scene * mask_batch_stride + chunk % chunk_count * mask_chunk_stride

    keys = prefix_keys + scene * prefix_batch_stride
    values = prefix_values + scene * prefix_batch_stride
    key_stride = prefix_stride
    first_key = split * keys_per_split
    end_key = tl.minimum(first_key + keys_per_split, prefix_length)
    masked_end_key = end_key
    if own_keys is not None:  # noqa: SIM102 (Triton resolves only this one while compiling)
        if split == split_count - 1:
            keys = own_keys + chunk * token_count * own_stride
            values = own_values + chunk * token_count * own_stride
            key_stride = own_stride
            first_key = 0
            end_key = token_count
            masked_end_key = 0
    wait_for_inputs(overlap)

    query_offsets = (chunk * token_count + tokens) * query_stride + rows % head_count * head_size
    q = tl.load(queries + query_offsets[:, None] + features[None, :], is_feature, 0.0)
    # Finite, so that a split whose keys are all masked gets weight 0 rather than NaN.
    masked_score: tl.constexpr = -1e30
    max_scores = tl.full((block_rows,), masked_score, tl.float32)
    weight_sums = tl.zeros((block_rows,), tl.float32)
    total = tl.zeros((block_rows, block_size), tl.float32)
    for start in range(first_key, end_key, block_keys):
        indices = start + tl.arange(0, block_keys)
        is_key = indices < end_key
        offsets = indices[:, None] * key_stride + features[None, :]
        k = tl.load(keys + offsets, is_key[:, None] & is_feature, 0.0)
        v = tl.load(values + offsets, is_key[:, None] & is_feature, 0.0)
        if mask_token_stride == 0:
            is_visible = tl.load(mask + indices, indices < masked_end_key, True)[None, :]
        else:
            mask_offsets = tokens[:, None] * mask_token_stride + indices[None, :]
            is_visible = tl.load(mask + mask_offsets, (indices < masked_end_key)[None, :], True)
        scores = tl.dot(q, tl.trans(k)) * (1.4426950409 * head_size**-0.5)  # log2(e), for exp2
        scores = tl.where(is_visible & is_key[None, :], scores, masked_score)
        new_max_scores = tl.maximum(max_scores, tl.max(scores, 1))
        weights = tl.exp2(scores - new_max_scores[:, None])
        rescaling = tl.exp2(max_scores - new_max_scores)
        weight_sums = weight_sums * rescaling + tl.sum(weights, 1)
        total = tl.dot(weights.to(v.dtype), v, total * rescaling[:, None])
        max_scores = new_max_scores

    out_rows = (split * tl.num_programs(2) + chunk) * token_count * head_count + rows
    out_offsets = out_rows[:, None] * head_size + features[None, :]
    outputs = total * (1 / weight_sums)[:, None]
    tl.store(partial_outputs + out_offsets, outputs, is_row[:, None] & is_feature)
    tl.store(log_sums + out_rows, max_scores + tl.log2(weight_sums), is_row)


@triton.jit(do_not_specialize=["row_count"])
def _merge_kernel(
    partial_outputs: tl.tensor,
    log_sums: tl.tensor,
    own_values: tl.tensor,
    out: tl.tensor,
    own_stride: tl.tensor,
    row_count: tl.tensor,
    epsilon: tl.constexpr,
    head_count: tl.constexpr,
    head_size: tl.constexpr,
    block_size: tl.constexpr,
    split_count: tl.constexpr,
    block_rows: tl.constexpr,
    overlap: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * block_rows + tl.arange(0, block_rows)
    rows = tl.minimum(rows, row_count - 1)[:, None]  # surplus rows repeat the last one
    features = tl.arange(0, block_size)[None, :]
    is_feature = features < head_size
    wait_for_inputs(overlap)

    max_log_sum = tl.load(log_sums + rows)
    for split in tl.static_range(1, split_count):
        max_log_sum = tl.maximum(max_log_sum, tl.load(log_sums + split * row_count + rows))
    total = tl.zeros((block_rows, block_size), tl.float32)
    weight_sum = tl.zeros((block_rows, 1), tl.float32)
    for split in tl.static_range(split_count):
        split_rows = split * row_count + rows
        weight = tl.exp2(tl.load(log_sums + split_rows) - max_log_sum)
        total += weight * tl.load(
            partial_outputs + split_rows * head_size + features, is_feature, 0.0
        )
        weight_sum += weight
    total /= weight_sum
    if own_values is not None:
        v = tl.load(own_values + rows // head_count * own_stride + features, is_feature, 0.0)
        v = v.to(tl.float32)
        component = tl.sum(total * v, 1) / (tl.sum(v * v, 1) + epsilon)
        total -= v * component[:, None]
    tl.store(out + rows * head_size + features, total, is_feature)
