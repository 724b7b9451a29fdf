"""`images.letterbox` on the device, to within one grey level."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fold_policy.images import compute_letterbox_region, is_quartered, letterbox


def letterbox_on_device(
    frames: Sequence[np.ndarray], size: tuple[int, int], device: torch.device
) -> Tensor:
    """Return (frames, *size, 3) uint8 from (height, width, 3) uint8 frames of any sizes."""
    canvases = torch.zeros(len(frames), *size, 3, dtype=torch.uint8, device=device)
    for frame, canvas in zip(frames, canvases, strict=True):
        _, columns = compute_letterbox_region(frame.shape, size)
        # torch cannot reproduce OpenCV's rounding, and filters a single column wrongly.
        if is_quartered(frame.shape, size) or columns.stop - columns.start == 1:
            frame = letterbox(frame, size)
        staging = torch.empty(frame.shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
        np.copyto(staging.numpy(), frame)
        pixels = staging.to(device, non_blocking=True).permute(2, 0, 1)[None]
        region = canvas[compute_letterbox_region(frame.shape, size)]
        resized = functional.interpolate(
            pixels.to(torch.float32, memory_format=torch.contiguous_format),
            region.shape[:2],
            mode="bilinear",
            antialias=True,
        )
        region.copy_(resized[0].round_().permute(1, 2, 0))
    return canvases
