"""Programmatic dependent launch: a kernel starts while the one before it is still running.

The expert's kernels take a few microseconds each, so starting them is much of their cost. A kernel
may touch no tensor until it has called `wait_for_inputs`.
"""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import cuda

_MIN_CAPABILITY = (9, 0)


@functools.cache
def _supports_overlap(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _MIN_CAPABILITY


@functools.cache
def has_large_shared_memory(device: torch.device) -> bool:
    """Whether the tiles that are sized for an H100 fit. Consumer cards have 99 kB."""
    if device.type != "cuda":  # Triton's interpreter
        return True
    return torch.cuda.get_device_properties(device).shared_memory_per_block_optin >= 227 * 1024


def get_launch_options(tensor: Tensor) -> dict[str, bool]:
    """Return the kernel's `overlap` argument and Triton's options, which must agree with it."""
    overlap = _supports_overlap(tensor.device)
    return {"overlap": overlap, "launch_pdl": overlap, "enable_fp_fusion": True}


@triton.jit
def wait_for_inputs(overlap: tl.constexpr) -> None:
    """Block until every earlier kernel has finished, and then let the next one start."""
    if overlap:
        cuda.gdc_wait()
        cuda.gdc_launch_dependents()
