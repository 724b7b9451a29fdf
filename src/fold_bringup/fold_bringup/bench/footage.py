"""Demonstrations with 640x480 cameras, in each form that a benchmark starts from."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from fold_bringup.bench.trial import Trial
from fold_core.lerobot_features import VIDEO_KEYS
from fold_core.name_map import NameMap
from fold_core.robot import JOINTS
from fold_sim_bridge.backend import Backend
from fold_trainer.collect import collect
from fold_trainer.convert import convert
from fold_trainer.dataset import Dataset
from fold_trainer.player import Match
from fold_trainer.video import ENCODING
from fold_trainer.workers import available_cores

type Row = tuple[np.ndarray, np.ndarray, Iterable[np.ndarray]]  # joints, action and frames

RATE_HZ, _HEIGHT, _WIDTH = 30, 480, 640


def dataset(trial: Trial) -> Dataset:
    match = Match(backend=Backend(image_size=f"{_WIDTH}x{_HEIGHT}"), restyle_share=0.5)
    return collect(match, 8 * trial.size, 0, trial.folder / "demonstrations", available_cores())


def bags(trial: Trial) -> Path:
    convert(dataset(trial).root, trial.folder / "bags", NameMap(), available_cores())
    return trial.folder / "bags"


def write_with_lerobot(root: Path, episodes: Iterable[Iterator[Row]]) -> None:
    """At its quickest: streamed to the codec and preset that we use, not through PNG to AV1."""
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    joints = {"dtype": "float32", "shape": (len(JOINTS),), "names": JOINTS}
    video = {
        "dtype": "video",
        "shape": (_HEIGHT, _WIDTH, 3),
        "names": ["height", "width", "channels"],
    }
    encoder = RGBEncoderConfig(
        vcodec="h264", g=int(ENCODING["g"]), crf=int(ENCODING["crf"]), preset=ENCODING["preset"]
    )
    written = LeRobotDataset.create(
        "foldbot/bench",
        RATE_HZ,
        {"observation.state": joints, "action": joints} | dict.fromkeys(VIDEO_KEYS, video),
        root,
        rgb_encoder=encoder,
        streaming_encoding=True,
        encoder_drop_on_full=False,
    )
    for rows in episodes:
        for joints_rad, action_rad, images in rows:
            numbers = {"observation.state": joints_rad, "action": action_rad}
            frame = {name: each.astype(np.float32) for name, each in numbers.items()}
            written.add_frame(frame | dict(zip(VIDEO_KEYS, images, strict=True)) | {"task": "fold"})
        written.save_episode()
    written.finalize()
