"""The two Gemma towers: the prefix, which reads the scene, and the expert, which denoises actions.

L is the layers. `operations.py` defines the other axes.
"""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from fold_policy.architecture import Architecture, TowerSize
from fold_policy.network.operations import RmsNorm, Rope, TransformerLayer


class Cache(NamedTuple):
    keys: Tensor  # (L, B, P, d), after RoPE; all query heads share one key and one value
    values: Tensor


def rope_table(positions: Tensor, head_size: int) -> Rope:
    """Cosines and sines, each (..., tokens, 1, d / 2), for (..., tokens) positions."""
    exponents = torch.arange(0, head_size, 2, device=positions.device) / head_size
    angles = positions[..., None, None] * 10_000.0**-exponents
    cos, sin = torch.stack([angles.cos(), angles.sin()])  # or each use would compute them anew
    return cos, sin


class GemmaLayer(TransformerLayer):
    """The towers differ in their norms and in what they attend to."""

    def __init__(self, architecture: Architecture, size: TowerSize) -> None:
        super().__init__()
        self.xsa = architecture.xsa
        head_size = architecture.head_size
        self.qkv = nn.Linear(size.width, (architecture.heads + 2) * head_size, bias=False)
        self.out = nn.Linear(architecture.heads * head_size, size.width, bias=False)
        self.gate_up = nn.Linear(size.width, 2 * size.mlp, bias=False)
        self.down = nn.Linear(size.mlp, size.width, bias=False)

    def add_updates(
        self,
        x: Tensor,
        attended: Tensor,
        gates: tuple[Tensor | None, ...],
        norms: tuple[RmsNorm, ...],
    ) -> tuple[Tensor, Tensor]:
        """Add the attention's output and then the MLP's, each with its gate and the next norm."""
        add_and_norm = self.operations.add_and_rms_norm
        x, normalised = add_and_norm(x, attended.flatten(-2), self.out, gates[0], norms[0])
        features = self.operations.project_geglu(normalised, self.gate_up)
        return add_and_norm(x, features, self.down, gates[1], norms[1])


class PrefixLayer(GemmaLayer):
    def forward(
        self, x: Tensor, normalised: Tensor, rope: Rope, mask: Tensor, norms: tuple[RmsNorm, ...]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Also return all P keys and values. A (B, T, P) `mask` updates only the last T tokens."""
        q, k, v = self.operations.project_heads(normalised, self.qkv, rope)
        rows = slice(-mask.shape[1], None)
        attended = self.operations.attend_prefix(q[:, rows], k, v, mask, self.xsa)
        return *self.add_updates(x[:, rows], attended, (None, None), norms), k, v


class ExpertLayer(GemmaLayer):
    def forward(
        self,
        x: Tensor,
        normalised: Tensor,
        rope: Rope,
        prefix_keys: Tensor,
        prefix_values: Tensor,
        visible: Tensor,
        gates: tuple[Tensor, ...],
        norms: tuple[RmsNorm, ...],
    ) -> tuple[Tensor, Tensor]:
        q, k, v = self.operations.project_heads(normalised, self.qkv, rope)
        attended = self.operations.attend_chunks(
            q, k, v, prefix_keys, prefix_values, visible, self.xsa
        )
        return self.add_updates(x, attended, gates, norms)


class Tower(nn.Module):
    def __init__(
        self, architecture: Architecture, size: TowerSize, layer_type: type[GemmaLayer]
    ) -> None:
        super().__init__()
        self.head_size = architecture.head_size
        self.layers = nn.ModuleList(
            layer_type(architecture, size) for _ in range(architecture.depth)
        )
        self.norm_count = 2 * architecture.depth + 1


class PrefixTower(Tower):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, architecture.prefix, PrefixLayer)
        self.norm_scales = nn.Parameter(torch.zeros(self.norm_count, architecture.prefix.width))

    def forward(
        self, x: Tensor, mask: Tensor, positions: Tensor, first_read: int
    ) -> tuple[Tensor, Cache]:
        """Outputs of the tokens from `first_read` on, and every token's keys and values.

        `x` is (B, P, width), `mask` (B, query, key) and `positions` (B, P).
        """
        norms = tuple(RmsNorm(gain) for gain in (1 + self.norm_scales.float()).unbind())
        rope = rope_table(positions, self.head_size)
        x = x.to(cast(PrefixLayer, self.layers[0]).qkv.weight.dtype)
        normalised = norms[0].apply(x)
        keys, values = [], []
        for index, layer in enumerate(self.layers):
            if index == len(self.layers) - 1:
                mask = mask[:, first_read:]  # nothing reads the image tokens' final output
            next_norms = norms[2 * index + 1 : 2 * index + 3]
            x, normalised, k, v = layer(x, normalised, rope, mask, next_norms)
            keys.append(k)
            values.append(v)
        return normalised.float(), Cache(torch.stack(keys), torch.stack(values))


class CacheMixer(nn.Module):
    """KV mixing: each expert layer reads its own blend of all the prefix layers."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        identities = torch.zeros(2, architecture.depth, architecture.depth)
        identities.diagonal(dim1=1, dim2=2).fill_(1)  # torch.eye would cost `skeleton` seconds
        self.weights = nn.Parameter(identities)
        self.biases = nn.Parameter(torch.zeros(2, architecture.depth, architecture.head_size))

    def forward(self, cache: Cache) -> Cache:
        keys, values = (
            (torch.tensordot(weights, layers.float(), 1) + biases[:, None, None]).to(layers.dtype)
            for weights, biases, layers in zip(self.weights, self.biases, cache, strict=True)
        )
        return Cache(keys, values)


class ExpertTower(Tower):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, architecture.expert, ExpertLayer)
        width = architecture.expert.width
        self.modulation = nn.Linear(width, self.norm_count * 3 * width)
        nn.init.zeros_(self.modulation.weight)
        with torch.no_grad():  # half-open gates learn sooner than shut ones
            self.modulation.bias.view(-1, 3, width).zero_()[:, 2].fill_(0.5)

    def modulate(self, condition: Tensor) -> Tensor:
        """AdaRMS scale, shift and gate of every norm: (..., width) to (..., norms, 3, width)."""
        flat = self.modulation(condition.to(self.modulation.weight.dtype))
        return flat.unflatten(-1, (self.norm_count, 3, -1))

    def forward(self, x: Tensor, modulation: Tensor, cache: Cache, visible: Tensor) -> Tensor:
        """`x` is (B, M, T, width), `modulation` (B, M, norms, 3, width), `visible` (B, M, P)."""
        start = visible.shape[-1]
        positions = torch.arange(start, start + x.shape[2], device=x.device)
        rope = rope_table(positions, self.head_size)
        scales, shifts, gates = modulation.permute(3, 2, 0, 1, 4).unsqueeze(-2)
        gains = (1 + scales.float()).unbind()
        norms = tuple(RmsNorm(*pair) for pair in zip(gains, shifts.float().unbind(), strict=True))
        layer_gates = gates.unbind()
        x = x.to(modulation.dtype)
        normalised = norms[0].apply(x)
        for index, (layer, keys, values) in enumerate(zip(self.layers, *cache, strict=True)):
            own_gates = layer_gates[2 * index : 2 * index + 2]
            next_norms = norms[2 * index + 1 : 2 * index + 3]
            x, normalised = layer(x, normalised, rope, keys, values, visible, own_gates, next_norms)
        return normalised.float()
