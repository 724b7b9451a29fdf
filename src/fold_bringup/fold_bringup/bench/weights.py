"""Networks of random weights, ours and LeRobot's. Their values do not change their speed."""

import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fold_bringup.bench.trial import Figures
from fold_core.knobs import HORIZON
from fold_core.robot import CAMERAS, JOINTS
from fold_policy import checkpoint
from fold_policy.architecture import Architecture
from fold_policy.card import CARD_FILE, SHIPPED, Card
from fold_policy.network.model import Network

LEROBOT_CAMERAS = [f"observation.images.{name}" for name in CAMERAS]
_BLOCK = 1_000_003  # a prime, so that no two rows repeat each other
_TEXT_TOKENS = 16  # about as many as we add to the image tokens


def random_network(architecture: Architecture, device: torch.device, *, halved: bool) -> Network:
    network = checkpoint.skeleton(architecture).requires_grad_(False)
    for part in network.bulk() if halved else ():
        part.bfloat16()
    return _randomised(network.to_empty(device=device))


def save_random_checkpoint(directory: Path, architecture: Architecture, *, halved: bool) -> None:
    card = Card.load(SHIPPED / CARD_FILE).model_copy(update={"architecture": architecture})
    weights = random_network(architecture, torch.device("cpu"), halved=halved).state_dict()
    checkpoint.save(directory, card, weights, checkpoint.load_statistics(SHIPPED))


def lerobot_pi05(device: torch.device, **settings: Any) -> tuple[Any, dict[str, Tensor]]:
    """In bfloat16, compiled on a GPU. With it comes a batch of one, as it takes them."""
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.pi05.modeling_pi05 import PI05Config, PI05Policy
    from transformers.initialization import no_init_weights

    joints = (len(JOINTS),)
    image = PolicyFeature(FeatureType.VISUAL, (3, 224, 224))
    config = PI05Config(
        input_features=dict.fromkeys(LEROBOT_CAMERAS, image)
        | {"observation.state": PolicyFeature(FeatureType.STATE, joints)},
        output_features={"action": PolicyFeature(FeatureType.ACTION, joints)},
        chunk_size=HORIZON,
        n_action_steps=HORIZON,
        dtype=torch.bfloat16,
        device=device.type,
        compile_model=device.type == "cuda",
        **settings,
    )
    with no_init_weights():
        policy = _randomised(PI05Policy(config))
    batch = {name: torch.rand(1, 3, 224, 224) for name in LEROBOT_CAMERAS} | {
        "observation.language.tokens": torch.arange(_TEXT_TOKENS)[None],
        "observation.language.attention_mask": torch.ones(1, _TEXT_TOKENS, dtype=torch.bool),
        "action": torch.randn(1, HORIZON, len(JOINTS)),
    }
    return policy, {name: each.to(device) for name, each in batch.items()}


@contextmanager
def noting_memory(device: torch.device, figures: Figures) -> Iterator[None]:
    """Frees what an earlier network left. On a GPU, adds its name and peak use to `figures`."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    yield
    if device.type == "cuda":
        figures["gpu"] = torch.cuda.get_device_name()
        figures["peak_gb"] = torch.cuda.max_memory_reserved() / 1e9


@functools.cache
def _block() -> Tensor:
    return torch.randn(_BLOCK, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def _randomised[Module: nn.Module](module: Module) -> Module:
    """Drawing three billion numbers takes longer than the benchmark, so one block is repeated."""
    for index, weight in enumerate(module.parameters()):
        spread = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.02
        block = (spread * _block().roll(1009 * index)).to(weight)
        for part in weight.view(-1).split(_BLOCK):
            part.copy_(block[: len(part)])
    for norm in module.modules():
        if isinstance(norm, nn.LayerNorm):
            norm.weight.add_(1)
    return module
