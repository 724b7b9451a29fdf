"""Compilation and activation checkpointing of one transformer layer at a time."""

import functools

import torch
from torch.utils.checkpoint import checkpoint

from fold_policy.compiler import CPU_OPTIONS
from fold_policy.network.model import Network


def wrap_layers(network: Network, *, compiled: bool, checkpointed: bool) -> None:
    """The layers of a tower share one compiled graph, which takes seconds rather than minutes."""
    for layer in network.get_transformer_layers():
        forward = torch.compile(
            layer.forward, dynamic=False, disable=not compiled, options=CPU_OPTIONS
        )
        if checkpointed:
            forward = functools.partial(checkpoint, forward, use_reentrant=False)
        layer.forward = forward
