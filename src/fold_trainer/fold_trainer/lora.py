"""Low-rank adapters (LoRA) on the transformer's matrices, merged into an ordinary checkpoint.

Embeddings, norms, heads and the vision stem are small, and are trained in full as usual.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fold_policy.network.model import Network

_SCALE = 2  # alpha / rank
_BASE = ".base_layer"
_DOWN = ".lora_A.default.weight"
_UP = ".lora_B.default.weight"


def add_adapters(network: Network, rank: int, base_dtype: torch.dtype, seed: int) -> None:
    """Freeze the transformer's matrices in `base_dtype`, and adapt those that were trainable."""
    from peft import LoraConfig, inject_adapter_in_model  # takes seconds to import

    matrices = {
        name: module
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear) and (".layers." in name or name == "expert.modulation")
    }
    targets = [name for name, module in matrices.items() if module.weight.requires_grad]
    for module in matrices.values():
        module.requires_grad_(False)
    trained_in_full = [weight for weight in network.parameters() if weight.requires_grad]

    torch.manual_seed(seed)
    config = LoraConfig(r=rank, lora_alpha=_SCALE * rank, target_modules=targets)
    inject_adapter_in_model(config, network)  # freezes everything but the adapters
    for weight in trained_in_full:
        weight.requires_grad_(True)
    for module in matrices.values():  # only now, or the adapters would take this dtype too
        module.to(base_dtype)


@torch.no_grad()
def merge_adapters(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the state dict of the network without adapters, in float32 on the CPU.

    Each adapted matrix becomes W + scale * B @ A. A state dict with no adapters is only copied.
    """
    merged = {}
    for name, weight in weights.items():
        if name.endswith((_DOWN, _UP)):
            continue
        total = weight.float()
        if name.endswith(f"{_BASE}.weight"):
            module = name.removesuffix(f"{_BASE}.weight")
            total = torch.addmm(total, weights[module + _UP], weights[module + _DOWN], alpha=_SCALE)
        merged[name.replace(_BASE, "")] = total.cpu()
    return merged


def get_unmerged_weight(name: str, current: Tensor, merged: Mapping[str, Tensor]) -> Tensor:
    """Return the value of the parameter `name` at which the network computes as `merged` does."""
    if name.endswith(_DOWN):
        return current
    if name.endswith(_UP):
        return torch.zeros(current.shape)
    return merged[name.replace(_BASE, "")]
