"""Trains LeRobot's ACT, with LeRobot's own trainer, sized for a CPU. Run it again to resume.

./foldbot run python benchmarks/act.py data/demos runs/act
./foldbot eval --checkpoint runs/act/run/checkpoints/last/pretrained_model_ema

It downloads ImageNet weights for its backbone from the Hugging Face Hub.
"""

import os
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
import typer
from huggingface_hub import hf_hub_download
from lerobot.datasets import LeRobotDatasetMetadata
from lerobot.policies import make_policy, make_pre_post_processors
from lerobot.policies.act.configuration_act import ACTConfig

from fold_core.knobs import HORIZON
from fold_policy.checkpoint import has_native_bfloat16
from fold_policy.images import letterbox
from fold_trainer.dataset import Dataset
from fold_trainer.dataset_writer import DatasetWriter, EncodedEpisode

NAME, CPU = "local/folds", torch.device("cpu")
SIZE = 47, 63  # our policy's, less a pixel: with odd sides, a video keeps its colours sharp


def shrink(source: Path, target: Path) -> None:
    """ACT takes frames as they are stored, so store them small."""
    writer = DatasetWriter(target, {"source": str(source.resolve())})
    for episode in list(Dataset(source))[len(writer) :]:
        frames = [[letterbox(image, SIZE) for image in images] for images in episode.frames]
        writer.append(EncodedEpisode.encode(replace(episode, frames=frames)))
    writer.write_stats()


def write_start(dataset: Path, folder: Path) -> None:
    config = ACTConfig(
        device="cpu",
        push_to_hub=False,
        chunk_size=HORIZON,
        n_action_steps=10,
        pretrained_backbone_weights=None,
        dim_model=128,
        n_heads=4,
        dim_feedforward=512,
        n_encoder_layers=3,
        n_decoder_layers=2,
        pre_norm=True,
        dropout=0,
        use_vae=False,  # the teacher has one style
        optimizer_lr=5e-4,
        optimizer_lr_backbone=1e-4,
        optimizer_fused=True,
    )
    meta = LeRobotDatasetMetadata(NAME, dataset)
    policy = make_policy(config, meta)
    weights = safetensors.torch.load_file(
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    )
    backbone = policy.model.backbone
    backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})
    for processor in make_pre_post_processors(config, dataset_stats=meta.stats):
        processor.save_pretrained(folder)
    policy.save_pretrained(folder)


def main(demonstrations: Path, out: Path, steps: int = 5000) -> None:
    dataset, last = out.resolve() / "dataset", out / "run/checkpoints/last/pretrained_model"
    shrink(demonstrations, dataset)
    options = {"config_path": last / "train_config.json", "resume": "true"}
    if not last.exists():
        write_start(dataset, out / "start")
        options = {
            "policy.path": out / "start",
            "dataset.repo_id": NAME,
            "dataset.root": dataset,
            "output_dir": out / "run",
            "batch_size": 32,
            "num_workers": 0,
            "accelerator.mixed_precision": "bf16" if has_native_bfloat16(CPU) else "no",
            "ema.type": "warmup",
            "trackio.enable": "false",
            "save_freq": 1000,
            "log_freq": 100,
        }
    words = [f"--{name}={value}" for name, value in (options | {"steps": steps}).items()]
    os.environ["LEROBOT_VIDEO_DECODER_CACHE_SIZE"] = "none"  # or most samples reopen their videos
    subprocess.run([sys.executable, "-m", "lerobot.scripts.lerobot_train", *words], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"The trainer took {(used.ru_utime + used.ru_stime) / 60:.0f} minutes of CPU time")


if __name__ == "__main__":
    typer.run(main)
