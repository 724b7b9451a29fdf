"""The two stages of inference, as functions of tensors alone, so that each compiles whole.

No knob is a Python value here, and nothing waits for the device. B is the scenes, and M the chunks
of each: its candidates, once for each guidance branch.
"""

import torch
from torch import Tensor

from fold_policy.network.model import Inputs, Network
from fold_policy.network.towers import Cache

_MAX_SPREAD = 1.0  # a larger correction means the anchors disagree with the chunk: do not spread it


def read(
    network: Network, pixels: Tensor, state: Tensor, garment: Tensor, committed: Tensor
) -> list[Tensor]:
    """The prefix's keys and values, which tokens are present, and then each current head."""
    prefix = network.encode(Inputs(pixels, state, garment, committed))
    return [*prefix.cache, prefix.present, *prefix.heads.values()]


def step(
    network: Network,
    x: Tensor,  # (B, M, HORIZON, 12)
    time: Tensor,  # (1,)
    modulation: Tensor,  # (B, M, norms, 3, width)
    held: Tensor,  # (B, HORIZON * 12): 1 where an anchor is enforced after this step
    wanted: Tensor,  # like x: the anchors, as noisy as the chunk will then be
    keys: Tensor,
    values: Tensor,
    visible: Tensor,  # (B, M, P)
    strides: Tensor,  # (B, M, M): how far each chunk moves along each one's velocity
    gains: Tensor,  # (B, HORIZON * 12, HORIZON * 12): how the free steps follow the anchored ones
) -> list[Tensor]:
    """One guided Euler step, and inpainting. Returns the new `x`, and then each FM head."""
    out = network.denoise(x, modulation, Cache(keys, values), visible)
    flat = x.flatten(2) - strides @ network.velocity(out, x, time).flatten(2)
    miss = (wanted.flatten(2) - flat) * held[:, None]
    spread = miss @ gains
    spread = torch.where(spread.abs().amax(-1, keepdim=True) <= _MAX_SPREAD, spread, 0)
    return [(flat + miss + spread).view_as(x), *network.future(out).values()]


# The axes of each argument that may change in size from call to call.
AXES = {
    read: ("B", "B", "B", "B"),
    step: ("BM", "", "BM", "B", "BM", ".B", ".B", "BM", "BMM", "B"),
}
