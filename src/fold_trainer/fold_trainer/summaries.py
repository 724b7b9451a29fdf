"""`foldbot inspect`: a few lines about a bag, a folder of bags, a dataset or a checkpoint."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from fold_core.episode import Episode
from fold_core.name_map import NameMap
from fold_core.robot import CAMERAS
from fold_dagger.bag_reader import Bag
from fold_policy.card import CARD_FILE, WEIGHTS_FILE, Card
from fold_trainer.dataset import is_dataset
from fold_trainer.recordings import bags_in, open_episodes

type Lines = Iterator[tuple[str, object]]

_OUTCOMES = {True: "folded", False: "not folded", None: "no outcome"}
_MOST_GAPS = 20


def describe(path: Path, names: NameMap, workers: int) -> Lines:
    for folder in (path, path / "checkpoint"):
        if (folder / CARD_FILE).is_file():
            yield from _checkpoint(folder)
            return
    if is_dataset(path):
        yield "Kind", "LeRobot v3 dataset"
    elif len(bags := bags_in(path)) == 1:
        yield from _bag(Bag(bags[0], names.for_source(path)))
    else:
        yield "Kind", f"{len(bags)} bags"
    yield from _episodes(open_episodes(path, names, workers))


def _tally(values: Iterable[object]) -> str:
    return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common())


def _checkpoint(folder: Path) -> Lines:
    card = Card.load(folder / CARD_FILE)
    size = card.architecture
    yield "Kind", f"checkpoint, {(folder / WEIGHTS_FILE).stat().st_size / 1e6:.1f} MB of weights"
    yield "Towers", f"{size.depth} layers, {size.prefix.width} and {size.expert.width} wide"
    yield "Images", "{1}x{0}".format(*size.vision.image)
    yield "Rate", f"{card.rate_hz} Hz"
    yield "Units", card.units
    yield "Trained heads", ", ".join(card.trained_heads)
    for garment_type, knobs in card.knobs.items():
        yield garment_type, " ".join(f"{name}={value}" for name, value in knobs)


def _bag(bag: Bag) -> Lines:
    yield "Kind", f"bag of {bag.duration_s:.2f} s"
    for topic, count in bag.counts.items():
        if count:
            yield topic, f"{count} messages"
    for name, value in bag.labels.items():
        if (text := str(value)) and name not in ("knobs", "calibration"):
            yield name, text


def _episodes(episodes: list[Episode]) -> Lines:
    if not episodes:
        yield "Episodes", 0
        return
    ticks, seconds = sum(map(len, episodes)), sum(len(each) / each.rate_hz for each in episodes)
    yield "Episodes", f"{len(episodes)}, with {ticks} ticks in {seconds:.1f} s"
    yield "Rates", _tally(f"at {each.rate_hz} Hz" for each in episodes)
    first = zip(CAMERAS, next(iter(episodes[0].frames)), strict=True)
    yield "Cameras", ", ".join(f"{name} {image.shape[1]}x{image.shape[0]}" for name, image in first)
    yield "Garments", _tally(each.outcome.garment_type or "of no stated type" for each in episodes)
    yield "Outcomes", _tally(_OUTCOMES[each.outcome.success] for each in episodes)
    yield "Made by", _tally(each.notes.strategy for each in episodes)
    held = sum(each.held.sum() for each in episodes)
    operator = sum((each.intervention & ~each.held).sum() for each in episodes)
    yield "Ticks driven by", f"policy {ticks - held - operator}, operator {operator}, nobody {held}"
    yield "Takeovers", sum((np.diff(each.intervention.astype(int)) > 0).sum() for each in episodes)
    gaps = [(index, gap) for index, each in enumerate(episodes) for gap in each.notes.gaps]
    yield "Gaps", len(gaps)
    for index, gap in gaps[:_MOST_GAPS]:
        cause = f" ({gap.cause})" if gap.cause else ""
        span = f"{gap.duration_s:.2f} s from {gap.start_s:.2f} s"
        yield f"  episode {index}", f"{gap.topic}: {span}{cause}"
