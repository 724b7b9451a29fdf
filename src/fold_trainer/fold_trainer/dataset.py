"""Reads a LeRobot v3 dataset of two arms as episodes: ours, the challenge's, or any other."""

import functools
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, ValidationError

from fold_core.config import Config, describe
from fold_core.episode import PINCHING_LABEL, Episode, Notes, Outcome, Strategy, unknown
from fold_core.errors import FoldbotError, reading
from fold_core.files import read_json, write_json
from fold_core.joint_range import check_joint_range, check_mapped_units
from fold_core.lerobot_features import (
    ACTION,
    IMAGES,
    STATE,
    find_joint_indices,
    is_written_by_foldbot,
    read_value_names,
)
from fold_core.name_map import JointTopic, NameMap
from fold_core.robot import CAMERAS, JOINTS
from fold_trainer.dataset_columns import (
    TICKS_PREFIX,
    EpisodeLabels,
    read_labels_column,
    read_values,
)
from fold_trainer.image_columns import ImageColumn
from fold_trainer.layouts import recognise
from fold_trainer.video import Clip, Clips, count_frames

INFO_FILE, PROVENANCE_FILE = "meta/info.json", "meta/foldbot.json"
_TEMPLATE = r"^([^{}]|\{(video_key|(chunk|file)_index(:0?\d?d)?)\})*$"
_log = logging.getLogger(__name__)


class Provenance(Config):
    """`meta/foldbot.json`: what LeRobot's metadata has no place for."""

    format_version: Literal[1, 2] = 1  # 2 has several ticks in each row
    units: Literal["radians"] = "radians"
    recipe: dict[str, Any]  # how the episodes were made

    def save(self, root: Path) -> None:
        write_json(root / PROVENANCE_FILE, self.model_dump())


class _EpisodeRows(NamedTuple):
    path: Path
    table: pa.Table
    row_indices: np.ndarray  # in the file


def is_dataset(root: Path) -> bool:
    return (root / INFO_FILE).is_file() or (root / PROVENANCE_FILE).is_file()


def read_table(path: Path, skipped_prefixes: tuple[str, ...] = ()) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            names = file.schema_arrow.names
            return file.read([name for name in names if not name.startswith(skipped_prefixes)])
    except (OSError, pa.ArrowInvalid) as error:
        raise FoldbotError(f"cannot read {path}: {error}") from None


class _Feature(BaseModel):
    dtype: str


class _Info(BaseModel):
    """The part of `meta/info.json` that is read here."""

    fps: Annotated[float, Field(gt=0, le=240)]
    features: dict[str, _Feature]
    total_episodes: Annotated[int, Field(ge=0, le=10**6)]
    # Text and plain fields only: a format such as `{file_index:9999999999d}` would fill the memory.
    data_path: Annotated[str, Field(pattern=_TEMPLATE)]
    video_path: Annotated[str, Field(pattern=_TEMPLATE)] | None = None


def read_info(root: Path) -> dict[str, Any]:
    if not (root / INFO_FILE).exists():
        cause = "holds no episode yet" if is_dataset(root) else "is not a LeRobot dataset"
        raise FoldbotError(f"{root} {cause}: it has no {INFO_FILE}")
    with reading(root / INFO_FILE):
        info: dict[str, Any] = read_json(root / INFO_FILE)
        if not str(version := info.get("codebase_version")).startswith("v3."):
            raise FoldbotError(
                f"{root} is LeRobot {version}: convert it to v3 with LeRobot's script"
            )
    try:
        _Info.model_validate(info, strict=True)
    except ValidationError as error:
        raise FoldbotError(f"{root / INFO_FILE}: {describe(error)}") from None
    return info


class Dataset:
    def __init__(
        self, root: Path, names: NameMap | None = None, *, use_mapping_file: bool = True
    ) -> None:
        self.root = root
        self._names = names or NameMap()
        if use_mapping_file:
            self._names = self._names.for_source(root)
        self._info = read_info(root)
        self._features = self._info["features"]
        files = sorted(root.glob("meta/episodes/*/*.parquet"))
        rows = [row for path in files for row in read_table(path, ("stats/",)).to_pylist()]
        with reading(root / "meta/episodes"):
            self._rows = {row["episode_index"]: row for row in rows}
        if missing := set(range(len(self))) - self._rows.keys():
            raise FoldbotError(f"{root}/meta/episodes does not describe episode {min(missing)}")
        if (root / PROVENANCE_FILE).is_file():
            Provenance.load(root / PROVENANCE_FILE)  # refuses a newer format
        self._is_ours = is_written_by_foldbot(self._features)
        self._layout = recognise(root, self._info, rows[0].get("tasks", []) if rows else [])
        self.camera_keys = list(map(self._find_camera_key, CAMERAS, self._layout.video_keys))
        image_keys = [key for key, feature in self._features.items() if feature["dtype"] == "image"]
        self._image_keys = tuple(image_keys)
        self._read_table = functools.lru_cache(1)(read_table)  # others' episodes share their files
        self._count_frames = functools.cache(count_frames)
        self.recorded_units = self._layout.units
        if self.recorded_units and self._names.units not in (None, self.recorded_units):
            _log.info(
                f"{root} is in {self.recorded_units}, so the mapping's `units: "
                f"{self._names.units}` is not applied to it"
            )

    def __len__(self) -> int:
        return int(self._info["total_episodes"])

    def __iter__(self) -> Iterator[Episode]:
        return map(self.__getitem__, range(len(self)))

    @property
    def lengths(self) -> list[int]:
        """The number of rows in each episode."""
        return [self._rows[index]["length"] for index in range(len(self))]

    def __getitem__(self, index: int) -> Episode:
        """The videos are decoded only when they are iterated."""
        source = f"episode {index} of {self.root}"
        with reading(source):
            episode = self._read_episode(index)
        if not self.recorded_units:
            check_mapped_units(episode.joints_rad, self._names.units, source)
        checked = check_joint_range(episode, source, is_ours=self._is_ours)
        for gap in checked.notes.gaps[len(episode.notes.gaps) :][:1]:
            _log.warning(f"{source}: {gap.cause}. Such rows are not trained on")
        return checked

    def _read_episode(self, index: int) -> Episode:
        if not (units := self.recorded_units or self._names.units):
            raise FoldbotError(
                f"{self.root} does not record its units: say `units: degrees` or `units: radians` "
                "in a mapping. LeRobot's -100 to 100 is neither, and cannot be trained on"
            )
        table = self._read_rows(index).table
        labels = read_labels_column(table)
        ticks_per_row = labels.ticks_per_row if labels else 1
        length = labels.tick_count if labels and ticks_per_row > 1 else len(table)
        prefix = TICKS_PREFIX if ticks_per_row > 1 else ""

        def read_column(name: str, default: np.ndarray) -> np.ndarray:
            if prefix + name not in table.column_names:
                return default
            return read_values(table, prefix + name).reshape(-1, *default.shape[1:])[:length]

        if prefix:
            joints, actions = (read_column(key, unknown(0, len(JOINTS))) for key in (STATE, ACTION))
        else:
            joints, actions = (self.joints(index, key) for key in (STATE, ACTION))
        by_policy = read_column("task_is_policy", np.zeros(length)) > 0.5
        intervention = read_column("intervention", ~by_policy).astype(bool)
        outcome, notes = self._read_labels(index, labels, intervention)
        has_pinching = "pinching" in self._features and notes.labels.get(PINCHING_LABEL) != "false"
        return Episode(
            outcome=outcome,
            rate_hz=max(1, round(self._info["fps"] * ticks_per_row)),
            frames=self.frames(index, length, ticks_per_row),
            joints_rad=units.to_radians(joints),
            actions_rad=units.to_radians(actions),
            intervention=intervention,
            held=read_column("held", np.zeros(length, bool)),
            keypoints_m=read_column("keypoints_m", unknown(length, 6, 3)),
            predictions=read_column("predictions", unknown(length, 2)),
            notes=notes,
            pinching=read_column("pinching", unknown(0, 2)) if has_pinching else None,
        )

    def _read_labels(
        self, index: int, labels: EpisodeLabels | None, intervention: np.ndarray
    ) -> tuple[Outcome, Notes]:
        row, names = self._rows[index], self._names
        if row.get("outcome") and row.get("notes"):
            outcome = json.loads(row["outcome"])
            notes = Notes.model_validate_json(row["notes"])
        elif labels:
            outcome = labels.outcome.model_dump()
            notes = labels.notes
        elif self._is_ours and names.success is None:
            raise FoldbotError(
                f"episode {index} of {self.root} has lost its outcome and notes, as happens when "
                "LeRobot's tools edit a dataset from foldbot's first release. Convert the original "
                "to bags and back before editing it, or give `success` and `garment_type` in a "
                "mapping"
            )
        else:
            outcome = {"steps": len(intervention)}
            outcome |= self._layout.outcomes[index] if self._layout.outcomes else {}
            notes = Notes(
                strategy=Strategy.DEMONSTRATION if intervention.all() else Strategy.STATION
            )
        defaults = {"garment_type": names.garment_type, "success": names.success}
        stated = {key: value for key, value in outcome.items() if value is not None}
        return Outcome.parse(defaults | stated, self.root), notes

    def joints(self, index: int, key: str) -> np.ndarray:
        """Return STATE or ACTION as (rows, 12), in our order and in the dataset's own units."""
        sources = self._names.states if key == STATE else self._names.commands
        if not all(source.topic in self._features for source in sources):  # it names bags' topics
            sources = (JointTopic(topic=key),)
            if key not in self._features:
                raise FoldbotError(f"{self.root} has no column {key}")
        table = self._read_rows(index).table
        mapping = NameMap() if self._is_ours else self._names
        names, columns = [], []
        for source in sources:
            own_names = read_value_names(self._features, source.topic) or source.order
            columns.append(read_values(table, source.topic).reshape(len(table), -1))
            if len(own_names) != columns[-1].shape[1]:
                raise FoldbotError(
                    f"{self.root} does not name the {columns[-1].shape[1]} values of "
                    f"{source.topic}. List them in a mapping: `"
                    f"{'states' if key == STATE else 'commands'}: "
                    f"{{topic: {source.topic}, order: [{JOINTS[0]}, ...]}}`"
                )
            names += mapping.ours(own_names, source.prefix)
        try:
            return np.hstack(columns)[:, find_joint_indices(names, f"{self.root}, {key}")]
        except FoldbotError as error:
            raise FoldbotError(f"{error}; a mapping can rename joints") from None

    def frames(self, index: int, tick_count: int | None = None, ticks_per_row: int = 1) -> Clips:
        """By default, there is one tick for each row."""
        row = self._rows[index]
        clips: list[Clip | ImageColumn] = []
        for camera, key in zip(CAMERAS, self.camera_keys, strict=True):
            upside_down = camera in self._names.upside_down
            if key in self._image_keys:
                path, _, row_indices = self._read_rows(index)
                clips.append(ImageColumn(path, key, tuple(row_indices.tolist()), upside_down))
                continue
            path = self._get_path("video_path", f"videos/{key}", row, video_key=key)
            if not path.is_file():
                raise FoldbotError(f"{path} is missing")
            self._check_video_length(index, key, path)
            start_s = row[f"videos/{key}/from_timestamp"]
            length = tick_count or row["length"]
            clips.append(Clip(path, start_s, length, self._info["fps"], upside_down, ticks_per_row))
        return Clips(tuple(clips))

    def _check_video_length(self, index: int, key: str, path: Path) -> None:
        """A streaming encoder drops frames but keeps their rows, so the rest are misaligned."""
        row, fps = self._rows[index], self._info["fps"]
        start, end = (round(row[f"videos/{key}/{edge}_timestamp"] * fps) for edge in ("from", "to"))
        if end - start < row["length"]:
            raise FoldbotError(
                f"episode {index} of {self.root} has {row['length']} rows but {end - start} frames "
                f"in {key}, so they cannot be aligned. Remove it with `lerobot-edit-dataset "
                f"--operation.type delete_episodes --operation.episode_indices [{index}]`"
            )
        # Our encoder counts its frames, and opening three files for each episode is slow.
        if not self._is_ours and 0 < (count := self._count_frames(path)) < start + row["length"]:
            raise FoldbotError(
                f"{path} has {count} frames, but episode {index} ends at frame "
                f"{start + row['length']}: frames of it, or of earlier episodes, are missing"
            )

    def _read_rows(self, index: int) -> _EpisodeRows:
        """Some LeRobot releases wrote wrong file numbers when merging, so others are searched."""
        row = self._rows[index]
        named_path = self._get_path("data_path", "data", row)
        rows = self._read_rows_in(named_path, index) if named_path.is_file() else None
        if (rows is None or not len(rows.table)) and index in self._data_paths:
            rows = self._read_rows_in(self._data_paths[index], index)
        if rows is None:
            raise FoldbotError(f"{named_path} is missing, and no other file has episode {index}")
        if len(rows.table) != row["length"] or not len(rows.table):
            raise FoldbotError(
                f"{rows.path} has {len(rows.table)} of episode {index}'s {row['length']} rows"
            )
        return rows

    def _read_rows_in(self, path: Path, index: int) -> _EpisodeRows:
        table = self._read_table(path, self._image_keys)
        row_indices = np.flatnonzero(read_values(table, "episode_index") == index)
        return _EpisodeRows(path, table.take(row_indices), row_indices)

    @functools.cached_property
    def _data_paths(self) -> dict[int, Path]:
        """The data file that holds each episode."""
        return {
            index: path
            for path in sorted(self.root.resolve().glob("data/*/*.parquet"))
            for index in np.unique(pq.read_table(path, columns=["episode_index"])[0]).tolist()
        }

    def _get_path(self, template: str, directory: str, row: dict[str, Any], **fields: str) -> Path:
        indices = {name: row[f"{directory}/{name}"] for name in ("chunk_index", "file_index")}
        relative = os.path.normpath(self._info[template].format(**indices, **fields))
        if relative.startswith(("/", "..")):
            raise FoldbotError(f"{self.root}: its {template} leads outside the dataset")
        return self.root.resolve() / relative

    def _find_camera_key(self, camera: str, default: str) -> str:
        """A mapping may be meant for another source, so a known layout's key is the fallback."""
        keys = [key for key, item in self._features.items() if item["dtype"] in ("video", "image")]
        requested = default if self._is_ours else self._names.cameras.get(camera, default)
        for key in (requested, IMAGES + requested, *([default] if self._layout.units else [])):
            if key in keys:
                return key
        raise FoldbotError(
            f"{self.root} has no camera {requested}. Set `cameras.{camera}` in a mapping to one "
            f"of: {', '.join(keys) or 'nothing, for it has no videos or images'}"
        )
