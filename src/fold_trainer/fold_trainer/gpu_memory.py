"""Chooses the way of fine-tuning the `full` network that fits a GPU's memory."""

import logging
from collections.abc import Mapping
from typing import Any

import torch

from fold_core.errors import FoldbotError
from fold_policy.checkpoint import pick_device

_LORA = {"lora_rank": 16}
# By the minimum memory in GB, which leaves a margin over the estimated peak.
_SETTINGS: dict[float, dict[str, Any]] = {
    72: {},
    22: _LORA | {"micro_batch": 6},
    11: _LORA | {"micro_batch": 4, "activation_checkpointing": True},
}
_log = logging.getLogger(__name__)


def choose_memory_settings(
    preset: str, device: str, configured: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the recipe keys to change in `preset`, before the user's `configured` keys apply."""
    is_chosen_by_user = "lora_rank" in configured or configured.get("shard")
    if preset != "full" or is_chosen_by_user or pick_device(device).type != "cuda":
        return {}
    memory_gb = _get_memory_gb()
    settings = next((each for min_gb, each in _SETTINGS.items() if memory_gb >= min_gb), None)
    if settings is None:
        raise FoldbotError(
            f"the GPU has {memory_gb:.0f} GB, and the preset `full` needs {min(_SETTINGS)} GB even "
            "with LoRA. Use --preset base, or set lora_rank and micro_batch in --config"
        )
    if settings:
        summary = ", ".join(
            f"{key}={configured.get(key, value)}" for key, value in settings.items()
        )
        _log.info(f"The GPU has {memory_gb:.0f} GB, so `full` is fine-tuned with LoRA: {summary}")
    return dict(settings)


def _get_memory_gb() -> float:
    """Return the memory that this process may allocate, after any cap on it."""
    total_bytes = torch.cuda.get_device_properties().total_memory
    return total_bytes * torch.cuda.get_per_process_memory_fraction() / 1e9
