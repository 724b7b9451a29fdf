"""Fresh values for learned tokens and embeddings."""

import torch
from torch import nn


def learned(*shape: int) -> nn.Parameter:
    values = torch.empty(shape)
    # A skeleton has no values to draw, and asking for them makes torch import its compiler.
    return nn.Parameter(values if values.is_meta else values.normal_(0, 0.02))
