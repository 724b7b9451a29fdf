"""The time that a frame takes from bags to a LeRobot dataset, beside LeRobot's `add_frame`."""

import importlib

from fold_bringup.bench import footage
from fold_bringup.bench.trial import Figures, Trial, timed_s
from fold_core.name_map import NameMap
from fold_dagger.bag_reader import Bag
from fold_trainer.convert import convert
from fold_trainer.dataset import read_info
from fold_trainer.recordings import bags_in
from fold_trainer.workers import available_cores


def ours(trial: Trial) -> Figures:
    bags, out = footage.bags(trial), trial.folder / "ours"
    seconds = timed_s(lambda: convert(bags, out, NameMap(), available_cores()))
    return _figures(seconds, read_info(out)["total_frames"])


def peer(trial: Trial) -> Figures:
    importlib.import_module("lerobot.datasets.lerobot_dataset")  # before the clock starts
    bags, out = bags_in(footage.bags(trial)), trial.folder / "peer"
    episodes = (
        ((tick.joints_rad(), tick.command_rad(), tick.images()) for tick in Bag(path).ticks())
        for path in bags
    )
    seconds = timed_s(lambda: footage.write_with_lerobot(out, episodes))
    return _figures(seconds, read_info(out)["total_frames"])


def _figures(seconds: float, frames: int) -> Figures:
    return {"seconds": seconds / frames, "frames_per_s": frames / seconds, "frames": frames}
