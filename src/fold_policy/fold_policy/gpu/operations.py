"""The operations of a layer as fused kernels, for inference in bfloat16."""

import torch
from torch import Tensor, nn

from fold_policy.gpu import matmul
from fold_policy.gpu.attention import attend_in_splits
from fold_policy.gpu.normalisation import add_and_normalise
from fold_policy.network.model import Network
from fold_policy.network.operations import Operations, RmsNorm, Rope


class FusedOperations(Operations):
    def project_heads(self, x: Tensor, qkv: nn.Linear, rope: Rope) -> tuple[Tensor, Tensor, Tensor]:
        heads = matmul.project_with_rope(x, qkv, rope)
        return heads[..., :-2, :], heads[..., -2, :], heads[..., -1, :]

    def attend_prefix(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, xsa: bool) -> Tensor:
        own_values = v[:, None, -q.shape[1] :]
        return attend_in_splits(q[:, None], k, v, mask[:, None], None, own_values, xsa)[:, 0]

    def attend_chunks(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        prefix_keys: Tensor,
        prefix_values: Tensor,
        visible: Tensor,
        xsa: bool,
    ) -> Tensor:
        mask = visible[:, :, None].expand(-1, -1, q.shape[2], -1)
        return attend_in_splits(q, prefix_keys, prefix_values, mask, k, v, xsa)

    def project_gelu(self, x: Tensor, up: nn.Linear) -> Tensor:
        # cuBLASLt's epilogue, whose GELU is the tanh approximation.
        out = torch._addmm_activation(up.bias, x.flatten(0, -2), up.weight.T, use_gelu=True)
        return out.unflatten(0, x.shape[:-1])

    def project_geglu(self, x: Tensor, gate_up: nn.Linear) -> Tensor:
        return matmul.project_with_geglu(x, gate_up)

    def add_and_rms_norm(
        self, x: Tensor, features: Tensor, linear: nn.Linear, gate: Tensor | None, norm: RmsNorm
    ) -> tuple[Tensor, Tensor]:
        terms = matmul.project_in_splits(features, linear)
        return add_and_normalise(x, terms, gate, *norm, subtract_mean=False)

    def add_and_layer_norm(
        self, x: Tensor, features: Tensor, linear: nn.Linear, norm: nn.LayerNorm
    ) -> tuple[Tensor, Tensor]:
        terms = linear(features).flatten(0, -2)[None]
        return add_and_normalise(x, terms, None, norm.weight, norm.bias, subtract_mean=True)


def fuse_layers(network: Network) -> None:
    """From here on, `network` is for inference only."""
    for layer in network.get_transformer_layers():
        layer.operations = FusedOperations()
