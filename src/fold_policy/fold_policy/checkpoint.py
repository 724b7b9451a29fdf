"""Our checkpoint folder: `policy.json`, `model.safetensors` and `statistics.safetensors`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from fold_core.errors import FoldbotError
from fold_core.files import replacing, write_json
from fold_policy.architecture import Architecture
from fold_policy.card import CARD_FILE, STATISTICS_FILE, WEIGHTS_FILE, Card
from fold_policy.kernels import can_compile
from fold_policy.network.model import Network
from fold_policy.statistics import Statistics


def save(
    folder: Path, card: Card, weights: Mapping[str, torch.Tensor], statistics: Statistics
) -> None:
    """The card goes last: a folder that has one is complete."""
    with replacing(folder / WEIGHTS_FILE) as draft:
        safetensors.torch.save_file({k: v.contiguous() for k, v in weights.items()}, draft)
    with replacing(folder / STATISTICS_FILE) as draft:
        safetensors.numpy.save_file({k: v.copy("C") for k, v in asdict(statistics).items()}, draft)
    write_json(folder / CARD_FILE, card.model_dump(mode="json"))


@contextmanager
def opened(path: Path, framework: str = "pt") -> Iterator[Any]:
    """A safetensors file. It is read rather than mapped, so its pages are never held twice."""
    try:
        with safe_open(path, framework, backend="pread") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise FoldbotError(f"{path} is missing, cut short or damaged: {error}") from None


def load_statistics(folder: Path) -> Statistics:
    with opened(folder / STATISTICS_FILE, "np") as file:
        return Statistics(*(file.get_tensor(field.name) for field in fields(Statistics)))


def skeleton(architecture: Architecture) -> Network:
    """A network with shapes but no memory, so no weight can be left at a random value."""
    with torch.device("meta"):
        return Network(architecture)


def check_shapes(
    source: object, found: Mapping[str, tuple[int, ...]], wanted: Mapping[str, tuple[int, ...]]
) -> None:
    faults = [
        f"{name} has shape {list(found[name])}, not {list(shape)}"
        if name in found
        else f"{name} is missing"
        for name, shape in wanted.items()
        if found.get(name) != shape
    ]
    if faults:
        more = f"; and {len(faults) - 10} more" if len(faults) > 10 else ""
        raise FoldbotError(f"{source}: {'; '.join(faults[:10])}{more}")


def check_finite(source: object, weights: Mapping[str, torch.Tensor]) -> None:
    for name, weight in weights.items():
        if not weight.sum().isfinite():
            raise FoldbotError(f"{source}: {name} holds NaN or infinity")


def load_network(folder: Path, card: Card, device: torch.device) -> Network:
    network, path = skeleton(card.architecture), folder / WEIGHTS_FILE
    with opened(path) as file:
        stored = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        shapes = {name: tuple(weight.shape) for name, weight in network.named_parameters()}
        check_shapes(path, {k: tuple(v.get_shape()) for k, v in stored.items()}, shapes)
        if extra := stored.keys() - shapes.keys():
            raise FoldbotError(f"{path} holds {min(extra)}, which {CARD_FILE} has no place for")
        is_halved = stored["vision.head.weight"].get_dtype() == "BF16"
        is_halved |= bool(card.compiled) and can_compile(network, device)
        if card.precision in ("bfloat16", "float8") or (
            card.precision != "float32" and is_halved and has_native_bfloat16(device)
        ):
            for part in network.bulk():
                part.bfloat16()
        weights = {
            name: file.get_tensor(name).to(device, wanted.dtype)
            for name, wanted in network.named_parameters()
        }
    check_finite(path, weights)
    network.requires_grad_(False).load_state_dict(weights, assign=True)
    return network.eval()


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def pick_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise FoldbotError(f"the device must be auto, cpu or cuda, not '{name}'")
    if name == "cuda" and not torch.cuda.is_available():
        raise FoldbotError("torch finds no CUDA GPU: check `nvidia-smi`, or use the device cpu")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
