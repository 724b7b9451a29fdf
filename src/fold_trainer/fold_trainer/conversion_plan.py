"""Matches the episodes of a converted dataset with the bags that its source holds now."""

import functools
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fold_core.episode import Episode
from fold_core.errors import FoldbotError
from fold_core.fingerprint import fingerprint_values
from fold_core.name_map import NameMap
from fold_dagger.bag_episodes import read_episode
from fold_dagger.bag_storage import fingerprint_bag, read_labels
from fold_dagger.shelf import RECOVERED, list_all_bags
from fold_trainer.recordings import bags_in

ORIGIN_LABEL = "converted_from"
CONTENT_LABEL = "source_fingerprint"
_SETTINGS_LABEL = "source_settings_fingerprint"


@dataclass(frozen=True)
class SourceBag:
    path: Path
    name: str  # relative to the source
    content_fingerprint: str
    settings_fingerprint: str  # of its labels and its mapping

    @property
    def labels(self) -> dict[str, str]:
        """What its episode records about it."""
        return {
            "bag": self.path.name,
            ORIGIN_LABEL: self.name,
            CONTENT_LABEL: self.content_fingerprint,
            _SETTINGS_LABEL: self.settings_fingerprint,
        }


@dataclass(frozen=True)
class PlanEntry:
    """An episode that stays. Without a `bag`, the dataset may be its last copy."""

    index: int
    bag: SourceBag | None = None
    is_outdated: bool = False
    is_moved: bool = False


@dataclass(frozen=True)
class ConversionPlan:
    entries: list[PlanEntry]
    removed_count: int
    new_bags: list[SourceBag]

    @property
    def changes_episodes(self) -> bool:
        is_changed = any(entry.is_outdated or entry.is_moved for entry in self.entries)
        return is_changed or self.removed_count > 0


def list_source_bags(source: Path, names: NameMap) -> list[SourceBag]:
    return [
        SourceBag(
            path,
            os.path.relpath(path, source),
            fingerprint_bag(path),
            fingerprint_values(
                read_labels(path),
                names.for_source(path, path.parent).model_dump(mode="json", exclude_defaults=True),
            ),
        )
        for path in bags_in(source)
    ]


def plan_conversion(
    source: Path, bags: Sequence[SourceBag], episodes: Sequence[Episode], names: NameMap
) -> ConversionPlan:
    """Match each episode with a bag: by content and name, then by content, then by name.

    An episode with no match is removed if its bag is still in the source but no longer counts.
    """
    contents = _SourceContents(source, bags, names)
    keys = [
        (contents.identify_episode(episode), episode.notes.labels.get(ORIGIN_LABEL))
        for episode in episodes
    ]
    unclaimed = {bag.name: bag for bag in bags}
    matches: dict[int, SourceBag] = {}
    for index, (content, name) in enumerate(keys):
        if name in unclaimed and unclaimed[name].content_fingerprint == content:
            matches[index] = unclaimed.pop(name)
    names_by_content: dict[str | None, list[str]] = {}
    for bag in unclaimed.values():
        names_by_content.setdefault(bag.content_fingerprint, []).append(bag.name)
    for index, (content, _) in enumerate(keys):
        if index not in matches and names_by_content.get(content):
            matches[index] = unclaimed.pop(names_by_content[content].pop(0))
    for index, (_, name) in enumerate(keys):
        for candidate in (name, f"{name}{RECOVERED}"):
            if index not in matches and candidate in unclaimed:
                matches[index] = unclaimed.pop(candidate)
    entries = []
    for index, episode in enumerate(episodes):
        if match := matches.get(index):
            labels = episode.notes.labels
            changed = {key for key, value in match.labels.items() if labels.get(key) != value}
            is_outdated = bool(changed & {CONTENT_LABEL, _SETTINGS_LABEL})
            entries.append(PlanEntry(index, match, is_outdated, ORIGIN_LABEL in changed))
        elif keys[index][0] not in contents.fingerprints.values():
            entries.append(PlanEntry(index))
    return ConversionPlan(entries, len(episodes) - len(entries), list(unclaimed.values()))


class _SourceContents:
    """Every bag under the source, with the discarded and superseded ones. Read only if needed."""

    def __init__(self, source: Path, bags: Sequence[SourceBag], names: NameMap) -> None:
        self._source = source
        self._bags = {bag.name: bag for bag in bags}
        self._names = names

    @functools.cached_property
    def fingerprints(self) -> dict[Path, str]:
        fingerprints = {}
        for path in list_all_bags(self._source, quietly=True, with_discarded=True):
            with suppress(FoldbotError):  # a damaged bag that was discarded
                fingerprints[path] = fingerprint_bag(path)
        return fingerprints

    @functools.cached_property
    def _fingerprints_by_motion(self) -> dict[str, str]:
        fingerprints = {}
        for path, fingerprint in self.fingerprints.items():
            with suppress(FoldbotError):
                fingerprints[_fingerprint_motion(read_episode(path, self._names))] = fingerprint
        return fingerprints

    def identify_episode(self, episode: Episode) -> str | None:
        """Return the content fingerprint of its bag, which the first release did not record."""
        labels = episode.notes.labels
        if CONTENT_LABEL in labels:
            return labels[CONTENT_LABEL]
        if bag := self._bags.get(labels.get(ORIGIN_LABEL, "")):
            return bag.content_fingerprint
        return self._fingerprints_by_motion.get(_fingerprint_motion(episode))


def _fingerprint_motion(episode: Episode) -> str:
    return fingerprint_values(episode.joints_rad.astype(np.float32))
