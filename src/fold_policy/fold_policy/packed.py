"""Linear layers for inference on a CPU, with their weights in the layout that oneDNN multiplies."""

import torch
from torch import Tensor, nn

from fold_policy.network.model import Network
from fold_policy.network.operations import Operations

_INT8_PEAK = 127


class _Packed(nn.Module):
    """The same sums as the layer that it replaces, which lays its weights out anew in each call."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight), layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")


class _PackedGated(nn.Module):
    """oneDNN applies the gate as it multiplies, which spares a result of twice the size."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._gate, self._up = map(torch.ops.mkldnn._reorder_linear_weight, layer.weight.chunk(2))

    def forward(self, x: Tensor) -> Tensor:
        gate = torch.ops.mkldnn._linear_pointwise(x, self._gate, None, "gelu", [], "tanh")
        return torch.ops.mkldnn._linear_pointwise.binary(x, gate, self._up, None, "mul")


class _PackedOperations(Operations):
    def project_geglu(self, x: Tensor, gate_up: nn.Module) -> Tensor:
        return gate_up(x)  # a `_PackedGated`


class _Int8(nn.Module):
    """Each row of the weights, and each token, is rounded to eight bits on a scale of its own."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        levels, scales = _rounded(layer.weight.float())
        self._levels = torch.ops.onednn.qlinear_prepack(levels, None)
        self._scales, self._zeros = scales[:, 0], torch.zeros(len(scales), dtype=torch.long)
        self.weight, self.bias = layer.weight.new_empty(0), layer.bias  # the towers read its dtype

    def forward(self, x: Tensor) -> Tensor:
        levels, scales = _rounded(x)
        shifted = levels.view(torch.uint8).bitwise_xor_(128)  # signed inputs have no quick kernel
        weights = (self._levels, self._scales, self._zeros)
        out = torch.ops.onednn.qlinear_pointwise(
            shifted, 1.0, 128, *weights, None, 1.0, 0, x.dtype, "none", [], ""
        ).mul_(scales)
        return out if self.bias is None else out.add_(self.bias)


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    """(..., n) as int8, and the (..., 1) scales that restore them."""
    peaks = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True))
    scales = peaks.clamp_(min=1e-12) / (_INT8_PEAK - 1)  # one to spare: bfloat16 may round it down
    return (rows / scales).round_().to(torch.int8), scales


def pack(network: Network, *, int8: bool) -> None:
    """In place, and one layer at a time, so that the weights are never held twice."""
    for layer in network.get_transformer_layers():
        if not int8:
            layer.operations = _PackedOperations()
        for name in layer.get_linear_names():
            packed_type = _Int8 if int8 else _PackedGated if name == "gate_up" else _Packed
            setattr(layer, name, packed_type(getattr(layer, name)))
