"""Opens whatever holds episodes: a dataset, a bag, or a folder of bags."""

import functools
import logging
from pathlib import Path

from fold_core.episode import Episode
from fold_core.errors import FoldbotError
from fold_core.name_map import NameMap
from fold_dagger.bag_episodes import read_episode
from fold_dagger.shelf import find_bags
from fold_trainer.dataset import Dataset, is_dataset
from fold_trainer.workers import in_order

_log = logging.getLogger(__name__)
_MAX_REPORTED_CAUSES = 3
_FEW_BAGS = 8  # read sooner here than workers could start


def bags_in(path: Path) -> list[Path]:
    if not path.exists():
        raise FoldbotError(f"{path} does not exist")
    if not (bags := find_bags(path)):
        raise FoldbotError(f"{path} is neither a LeRobot dataset, a bag nor a folder of bags")
    return bags


def open_episodes(path: Path, names: NameMap, workers: int = 1) -> list[Episode]:
    if is_dataset(path):
        return list(Dataset(path, names))
    bags, read = bags_in(path), functools.partial(read_episode, names=names.for_source(path))
    episodes = list(in_order(read, bags, workers) if len(bags) > _FEW_BAGS else map(read, bags))
    for episode in episodes:
        report_gaps(episode)
    return episodes


def report_gaps(episode: Episode) -> None:
    if gaps := episode.notes.gaps:
        longest = max(gaps, key=lambda gap: gap.duration_s)
        causes = dict.fromkeys(f"{gap.topic}: {gap.cause}" for gap in gaps if gap.cause)
        unusable = "".join(f"\n  {cause}" for cause in list(causes)[:_MAX_REPORTED_CAUSES])
        _log.warning(
            f"{episode.notes.labels.get('bag')}: {len(gaps)} gaps; the longest is "
            f"{longest.duration_s:.2f} s on {longest.topic}, from {longest.start_s:.2f} s. Their "
            "rows repeat the last usable message, are marked `held`, and are not trained on"
            f"{unusable}"
        )
