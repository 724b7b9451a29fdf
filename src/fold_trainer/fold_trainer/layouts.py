"""What a known dataset layout implies: its camera keys, units and garments."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fold_core.errors import FoldbotError
from fold_core.files import read_json
from fold_core.garments import GARMENT_TYPES, GarmentType
from fold_core.lerobot_features import (
    REAL_VIDEO_KEYS,
    SIM_VIDEO_KEYS,
    VIDEO_KEYS,
    is_written_by_foldbot,
)
from fold_core.units import Units

_REAL_TASK, _REAL_EPISODES_PER_TYPE = "Fold the Garment", 125


@dataclass(frozen=True)
class Layout:
    video_keys: tuple[str, ...] = VIDEO_KEYS
    units: Units | None = None
    outcomes: tuple[dict[str, Any], ...] = ()  # what is known of each episode's


def recognise(root: Path, info: dict[str, Any], tasks: list[str]) -> Layout:
    """`tasks` are those of the first episode."""
    if is_written_by_foldbot(info["features"]):
        return Layout(units=Units.RADIANS)
    if info["features"].keys() >= set(SIM_VIDEO_KEYS):
        outcomes = _read_sim_outcomes(root, info["total_episodes"])
        return Layout(SIM_VIDEO_KEYS, Units.RADIANS, outcomes)
    if not info["features"].keys() >= set(REAL_VIDEO_KEYS):
        return Layout()
    # Others have recorded with these camera names, in other units and in another order.
    if tasks != [_REAL_TASK]:
        return Layout(REAL_VIDEO_KEYS)
    types = [each for each in GARMENT_TYPES for _ in range(_REAL_EPISODES_PER_TYPE)]
    if info["total_episodes"] != len(types):
        return Layout(REAL_VIDEO_KEYS, Units.DEGREES)
    outcomes = tuple({"garment_type": each, "success": True} for each in types)
    return Layout(REAL_VIDEO_KEYS, Units.DEGREES, outcomes)


def _read_sim_outcomes(root: Path, episode_count: int) -> tuple[dict[str, Any], ...]:
    """`garment_info.json` maps each garment to its episodes, keyed by episode index.

    If every garment's keys start again from 0, its episodes follow those of the garment before.
    """
    if not (path := root / "meta/garment_info.json").is_file():
        return ()
    try:
        indices = {name: sorted(map(int, keys)) for name, keys in read_json(path).items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise FoldbotError(f"{path} does not list garments and their episodes: {error}") from None
    entries = [(index, name) for name, own_indices in indices.items() for index in own_indices]
    if len(entries) != episode_count:
        raise FoldbotError(
            f"{path} lists {len(entries)} episodes, but the dataset has {episode_count}"
        )
    if not all(own_indices == list(range(len(own_indices))) for own_indices in indices.values()):
        entries.sort()
        if missing := set(range(episode_count)) - {index for index, _ in entries}:
            raise FoldbotError(f"{path} names no garment for episode {min(missing)}")
    return tuple(
        {
            "garment": name,
            "garment_type": GarmentType.named("_".join(name.split("_")[:2])),
            "success": True,
        }
        for _, name in entries
    )
