"""Muon: momentum, with each matrix's update made nearly orthogonal.

torch's own always multiplies in bfloat16. On a CPU that lacks it, that takes longer than the
network's forward and backward passes together.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from fold_policy.checkpoint import has_native_bfloat16

_MOMENTUM, _ROUNDS = 0.95, 5
_QUINTIC = 3.4445, -4.775, 2.0315  # Jordan et al., 2024: takes every singular value to about 1
_ADAMW_RMS = 0.2  # an update of this size lets both optimisers share one rate


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of (n, rows, columns)."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    first, third, fifth = _QUINTIC
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=third, alpha=fifth), x, beta=first)
    return x


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        is_halved = has_native_bfloat16(group["params"][0].device)
        alike = defaultdict(list)  # one product for all of a shape: a GPU waits for each launch
        for weight in (each for each in group["params"] if each.grad is not None):
            alike[weight.shape].append(weight)
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        for shape, weights in alike.items():
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            ahead = torch.stack(gradients).lerp(torch.stack(momenta), _MOMENTUM)
            updates = orthogonalised(ahead.bfloat16() if is_halved else ahead).float().contiguous()
            stride = group["lr"] * _ADAMW_RMS * max(shape) ** 0.5
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, updates.unbind(), alpha=stride)
