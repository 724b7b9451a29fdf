"""The vision tower: a SigLIP encoder that all cameras share."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from fold_policy.architecture import VisionSize
from fold_policy.network.operations import EPSILON, TransformerLayer, attend
from fold_policy.network.parameters import learned


class Convolution(nn.Module):
    """3x3. Its weights are a matrix, which is the only shape that Muon trains."""

    def __init__(self, before: int, after: int, stride: int = 1, gain: float = 1) -> None:
        super().__init__()
        self.stride = stride
        self.weight = nn.Parameter(torch.empty(after, 9 * before))
        self.bias = nn.Parameter(torch.zeros(after))
        nn.init.uniform_(self.weight, -(limit := gain * (3 * before) ** -0.5), limit)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.unflatten(1, (3, 3, -1)).movedim(-1, 1)  # channels last, like `x`
        return functional.conv2d(x, kernel, self.bias, self.stride, padding=1)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = Convolution(channels, channels)
        self.second = Convolution(channels, channels, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x).relu())


def _halving(before: int, after: int, blocks: int) -> list[nn.Module]:
    if not blocks:
        return [nn.GELU("tanh"), nn.Conv2d(before, after, 3, stride=2, padding=1)]
    residuals = [ResidualBlock(before) for _ in range(blocks)]
    return [nn.ReLU(), *residuals, Convolution(before, after, stride=2)]


class VisionLayer(TransformerLayer):
    def __init__(self, size: VisionSize) -> None:
        super().__init__()
        self.heads = size.heads
        self.attention_norm = nn.LayerNorm(size.width, EPSILON)
        self.qkv = nn.Linear(size.width, 3 * size.width)
        self.out = nn.Linear(size.width, size.width)
        self.mlp_norm = nn.LayerNorm(size.width, EPSILON)
        self.up = nn.Linear(size.width, size.mlp)
        self.down = nn.Linear(size.mlp, size.width)

    def forward(
        self, x: Tensor, normalised: Tensor, next_norm: nn.LayerNorm
    ) -> tuple[Tensor, Tensor]:
        add_and_norm = self.operations.add_and_layer_norm
        qkv = self.qkv(normalised).unflatten(-1, (3, self.heads, -1))
        attended = attend(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
        x, normalised = add_and_norm(x, attended, self.out, self.mlp_norm)
        features = self.operations.project_gelu(normalised, self.up)
        return add_and_norm(x, features, self.down, next_norm)


class VisionTower(nn.Module):
    def __init__(self, size: VisionSize, out_width: int) -> None:
        super().__init__()
        first, *later = *size.stem_channels, size.width
        stride = size.patch // 2 ** len(later)
        self.stem = nn.Sequential(nn.Conv2d(3, first, stride, stride))
        for before, after in itertools.pairwise([first, *later]):
            self.stem.extend(_halving(before, after, size.stem_blocks))
        self.positions = learned(size.tokens, size.width)
        self.layers = nn.ModuleList(VisionLayer(size) for _ in range(size.depth))
        self.norm = nn.LayerNorm(size.width, EPSILON)
        self.head = nn.Linear(size.width, out_width)

    def features(self, pixels: Tensor) -> Tensor:
        """(images, height, width, 3) in [-1, 1] to (images, tokens, vision width)."""
        patches = self.stem(pixels.permute(0, 3, 1, 2)).flatten(2).transpose(1, 2)
        x = (patches + self.positions).to(self.head.weight.dtype)
        norms = [*(layer.get_submodule("attention_norm") for layer in self.layers), self.norm]
        normalised = norms[0](x)
        for layer, next_norm in zip(self.layers, norms[1:], strict=True):
            x, normalised = layer(x, normalised, next_norm)
        return normalised

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.features(pixels))
