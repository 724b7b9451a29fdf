"""The time that fine-tuning `full` takes for one sample, with the GPU's memory capped at 24 GB.

The peer is LeRobot's pi0.5 with its default adapters, which leave the prefix tower frozen.
"""

import torch

from fold_bringup.bench.train import time_lerobot_training, time_training
from fold_bringup.bench.trial import Figures, Trial
from fold_bringup.bench.weights import lerobot_pi05, noting_memory
from fold_core.errors import FoldbotError
from fold_policy import checkpoint
from fold_trainer.gpu_memory import choose_memory_settings
from fold_trainer.recipe import RECIPES

_MAX_MEMORY_BYTES = 24e9
_PEER_MICRO_BATCH = 6


def ours(trial: Trial) -> Figures:
    _cap_memory(trial)
    settings = choose_memory_settings("full", trial.device, {})
    return time_training(trial, RECIPES["full"].updated(settings, "bench lora"))


def peer(trial: Trial) -> Figures:
    device = _cap_memory(trial)
    figures: Figures = {}
    with noting_memory(device, figures):
        # It refuses adapters unless the configuration names pretrained weights; none are read.
        policy, sample = lerobot_pi05(device, compile_mode="default", pretrained_path="random")
        adapted = policy.wrap_with_peft(peft_cli_overrides={"method_type": "LORA", "r": 16})
        figures |= time_lerobot_training(adapted, sample, _PEER_MICRO_BATCH, trial)
    return figures


def _cap_memory(trial: Trial) -> torch.device:
    device = checkpoint.pick_device(trial.device)
    if device.type != "cuda" or trial.preset != "full":
        raise FoldbotError(
            f"bench lora needs --preset full and a GPU, not {trial.preset} on {device.type}"
        )
    total_bytes = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, _MAX_MEMORY_BYTES / total_bytes))
    return device
