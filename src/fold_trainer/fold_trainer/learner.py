"""The weights being trained, their optimisers and their average, saved and restored as one file."""

import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch.distributed.tensor import DTensor, distribute_tensor

from fold_core.errors import FoldbotError
from fold_core.files import replacing
from fold_policy.checkpoint import check_shapes, opened
from fold_policy.network.model import Network
from fold_trainer.lora import get_unmerged_weight, merge_adapters
from fold_trainer.muon import Muon
from fold_trainer.recipe import Recipe

_MAX_GRADIENT_NORM = 1.0
_HEAD_DECAY = 1e-3
_FORMAT_VERSION = "2"  # version 1 keyed optimiser state by parameter index


def rate_share(step: int, recipe: Recipe) -> float:
    """The learning rate at `step`, counted from 0, as a share of its peak."""
    settings = recipe.optimiser
    warm = min(1, (step + 1) / (settings.warm_up_steps + 1))
    if settings.decay == "linear":
        left = min(1, (1 - step / recipe.steps) / 0.7)
    else:
        progress = max(0, step - settings.warm_up_steps) / max(
            1, recipe.steps - settings.warm_up_steps
        )
        left = (1 + math.cos(math.pi * progress)) / 2
    return warm * (settings.final_rate_share + (1 - settings.final_rate_share) * left)


def choose_trained(network: Network, recipe: Recipe) -> None:
    """A head with no loss is frozen, or weight decay would wear it away."""
    network.requires_grad_(True)
    network.vision.requires_grad_(not recipe.freeze_vision)
    network.vision.head.requires_grad_(True)
    for heads in (network.current_heads, network.fast_heads, network.flow_heads):
        for name, head in heads.items():
            head.requires_grad_(getattr(recipe.losses, name) > 0)


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    """Under FSDP, every process has to ask together."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _like(model: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    """This process's part of `whole`, if `model` is sharded and has that shape."""
    if isinstance(model, DTensor) and whole.shape == model.shape:
        return distribute_tensor(whole.to(model.device), model.device_mesh, model.placements)
    return whole


def _group_parameters(
    parameters: Iterable[tuple[str, torch.Tensor]], *, use_muon: bool
) -> tuple[list[str], list[str], list[str]]:
    """Return the names of Muon's matrices, of the heads' parameters, and of the rest."""
    matrices, heads, rest = (list[str]() for _ in range(3))
    for name, weight in parameters:
        if use_muon and weight.ndim == 2 and (".layers." in name or ".stem." in name):
            matrices.append(name)
        elif "_heads." in name:
            heads.append(name)
        else:
            rest.append(name)
    return matrices, heads, rest


def _get_state_prefix(optimiser: torch.optim.Optimizer, parameter_name: str) -> str:
    return f"optimiser/{type(optimiser).__name__}/{parameter_name}"


def _index_optimiser_state(network: Network, keys: Collection[str]) -> dict[str, dict[str, str]]:
    """Map each `optimiser/TYPE/PARAMETER` to its state fields and their `keys` in a state file.

    Version 1 used `optimiser0/INDEX` for AdamW and `optimiser1/INDEX` for Muon. The indices are
    recovered from the file itself, whose `average/` keys name the parameters that were trained.
    """
    trained = [pair for pair in network.named_parameters() if f"average/{pair[0]}" in keys]
    use_muon = any(key.startswith("optimiser1/") for key in keys)
    matrices, heads, rest = _group_parameters(trained, use_muon=use_muon)
    renamed = {f"optimiser0/{i}": f"optimiser/AdamW/{name}" for i, name in enumerate(heads + rest)}
    renamed |= {f"optimiser1/{i}": f"optimiser/Muon/{name}" for i, name in enumerate(matrices)}
    index: dict[str, dict[str, str]] = {}
    for key in keys:
        prefix, _, field = key.rpartition("/")
        index.setdefault(renamed.get(prefix, prefix), {})[field] = key
    return index


class Learner:
    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.network, self.step, self._recipe = network, 0, recipe
        self._weights = {k: v for k, v in network.named_parameters() if v.requires_grad}
        self._average = {name: weight.detach().clone() for name, weight in self._weights.items()}
        matrices, heads, rest = (
            [self._weights[name] for name in names]
            for names in _group_parameters(
                self._weights.items(), use_muon=recipe.optimiser.kind == "muon"
            )
        )
        groups = [
            {"params": heads, "weight_decay": _HEAD_DECAY},
            {"params": rest, "weight_decay": 0},
        ]
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
        ]
        if matrices:
            self._optimisers.append(Muon(matrices, recipe.optimiser.muon_decay))

    def update(self) -> float:
        """Apply the gradients that have been accumulated, and clear them. Returns their norm."""
        weights: list[torch.Tensor] = list(self._weights.values())
        norm = float(
            _whole(torch.nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM, foreach=True))
        )
        if not math.isfinite(norm):
            raise FloatingPointError("the gradient is not finite")
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self._recipe.optimiser.rate * rate_share(self.step, self._recipe)
            optimiser.step()
            optimiser.zero_grad()
        self.step += 1
        pull = max(1 - self._recipe.optimiser.ema, 1 / self.step)  # forget the start at once
        with torch.no_grad():
            torch._foreach_lerp_(list(self._average.values()), weights, pull)
        return norm

    def averaged(self) -> dict[str, torch.Tensor]:
        """The weights that a checkpoint gets."""
        weights = self.network.state_dict() | self._average
        return merge_adapters({name: _whole(weight) for name, weight in weights.items()})

    def save(self, path: Path, *, write: bool = True) -> None:
        """Every process calls this, and one of them writes."""
        tensors = {f"weight/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"average/{name}": value for name, value in self._average.items()}
        for optimiser in self._optimisers:
            for name, weight in self._weights.items():
                for field, value in optimiser.state.get(weight, {}).items():
                    tensors[f"{_get_state_prefix(optimiser, name)}/{field}"] = value
        tensors = {name: _whole(value).contiguous() for name, value in tensors.items()}
        if write:
            metadata = {"format_version": _FORMAT_VERSION, "step": str(self.step)}
            with replacing(path) as draft:
                safetensors.torch.save_file(tensors, draft, metadata)

    def restore(self, path: Path) -> None:
        """Load the state that `save` wrote, possibly for another set of trained parameters.

        A newly trained parameter starts with no optimiser state. A newly frozen one takes its
        average, which is the value in the checkpoint.
        """
        with opened(path) as file:
            version = file.metadata().get("format_version", "1")
            if version not in ("1", _FORMAT_VERSION):
                raise FoldbotError(f"{path} has format_version {version}: update foldbot")
            self.step = int(file.metadata()["step"])
            keys = set(file.keys())
            stored_shapes = {key: tuple(file.get_slice(key).get_shape()) for key in keys}
            expected_shapes = {
                f"weight/{name}": tuple(weight.shape)
                for name, weight in self.network.state_dict().items()
            }
            source = f"{path} was saved with another architecture or lora_rank"
            check_shapes(source, stored_shapes, expected_shapes)
            for name, weight in self.network.state_dict().items():
                average_key = f"average/{name}" if f"average/{name}" in keys else f"weight/{name}"
                average = _like(weight, file.get_tensor(average_key))
                if name in self._weights:
                    weight.copy_(_like(weight, file.get_tensor(f"weight/{name}")))
                    self._average[name].copy_(average)
                else:
                    weight.copy_(average)
            index = _index_optimiser_state(self.network, keys)
            names = {weight: name for name, weight in self._weights.items()}
            for optimiser in self._optimisers:
                weights = [weight for group in optimiser.param_groups for weight in group["params"]]
                state = {
                    position: {
                        field: _like(weight, file.get_tensor(key)) for field, key in fields.items()
                    }
                    for position, weight in enumerate(weights)
                    if (fields := index.get(_get_state_prefix(optimiser, names[weight])))
                }
                optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    @torch.no_grad()
    def take_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Go on from other weights, with no momentum. The step, and so the schedule, is kept."""
        for tensors in (self.network.state_dict(), self._average):
            for name, tensor in tensors.items():
                tensor.copy_(_like(tensor, get_unmerged_weight(name, _whole(tensor), weights)))
        for optimiser in self._optimisers:
            optimiser.state.clear()
