"""Writes episodes as a LeRobot v3 dataset.

LeRobot's own writer keeps files open across episodes, so a kill can leave them unreadable. Here
each episode has files of its own, and joins the dataset when `meta/info.json` counts it.
"""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fold_core.episode import PINCHING_LABEL, Episode
from fold_core.errors import FoldbotError
from fold_core.files import replacing, write_json
from fold_core.garments import TASK
from fold_core.lerobot_features import ACTION, STATE, VIDEO_KEYS
from fold_core.robot import JOINTS
from fold_trainer.dataset import INFO_FILE, PROVENANCE_FILE, Provenance, read_info, read_table
from fold_trainer.dataset_columns import (
    LABELS_COLUMN,
    TICKS_PREFIX,
    build_columns,
    build_labels_column,
)
from fold_trainer.episode_encoder import QUANTILES, EncodedEpisode, Stats, compute_stats
from fold_trainer.video import pixel_format

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _ROW_PATH = f"data/{_FILE}.parquet", f"meta/episodes/{_FILE}.parquet"
_VIDEO_PATH = f"videos/{{video_key}}/{_FILE}.mp4"
_FILES_PER_CHUNK = 1000
_REBUILD_DRAFT, _REBUILD_COMPLETE = ".rebuild.draft", ".rebuild.complete"


def _pooled(episodes: Stats) -> Stats:
    """As LeRobot's `aggregate_stats` does it, whose import takes longer than most conversions."""
    counts, means = np.ravel(episodes["count"]), np.array(episodes["mean"])
    mean = np.average(means, 0, counts)
    variance = np.average(np.square(episodes["std"]) + np.square(means - mean), 0, counts)
    pooled = {"mean": mean, "std": np.sqrt(variance), "count": counts.sum(keepdims=True)}
    for name, share in QUANTILES.items():
        pooled[name] = (np.min if share <= 0.5 else np.max)(episodes[name], axis=0)
    return {name: values.tolist() for name, values in pooled.items()}


def _locate_episode(index: int) -> dict[str, int]:
    chunk_index, file_index = divmod(index, _FILES_PER_CHUNK)
    return {"chunk_index": chunk_index, "file_index": file_index}


def _get_fps(encoded: EncodedEpisode) -> float:
    """Return the rate of the episode's rows: an int where that is exact, as LeRobot expects."""
    fps = encoded.episode.rate_hz / encoded.ticks_per_frame
    return int(fps) if fps.is_integer() else fps


def _write_table(path: Path, table: pa.Table) -> None:
    with replacing(path) as draft:
        pq.write_table(table, draft)


def _write_video(path: Path, mp4: bytes | Path) -> None:
    with replacing(path) as draft:
        if isinstance(mp4, bytes):
            draft.write_bytes(mp4)
            return
        try:
            os.link(mp4, draft)
        except OSError:  # FAT has no hard links
            shutil.copyfile(mp4, draft)


def finish_rebuild(root: Path) -> None:
    """Move a complete rebuild into `root`, if there is one. It is safe to repeat after a kill."""
    if not (rebuilt := root / _REBUILD_COMPLETE).exists():
        return
    if (rebuilt / INFO_FILE).exists():
        (root / INFO_FILE).unlink(missing_ok=True)  # so that no reader sees a mixture
    for name in ("data", "videos", "meta/episodes", PROVENANCE_FILE, INFO_FILE):
        if (rebuilt / name).exists():
            if (root / name).is_dir():
                shutil.rmtree(root / name)
            (rebuilt / name).replace(root / name)
    shutil.rmtree(rebuilt)


class DatasetWriter:
    def __init__(self, root: Path, recipe: dict[str, Any]) -> None:
        """Create the dataset, or resume one that was begun with the same recipe."""
        if not any(path.is_file() and path.suffix != ".draft" for path in root.rglob("*")):
            Provenance(recipe=recipe).save(root)
        if not (root / PROVENANCE_FILE).is_file():
            raise FoldbotError(f"{root} is not a dataset that foldbot wrote: choose another folder")
        self._provenance = Provenance.load(root / PROVENANCE_FILE)
        for key, stored in self._provenance.recipe.items():
            if recipe.get(key) != stored:
                raise FoldbotError(
                    f"{root} was made with {key} = {stored}, not {recipe.get(key)}: "
                    "repeat its settings to resume it, or choose another folder"
                )
        self.root = root
        self._info = read_info(root) if (root / INFO_FILE).exists() else {}

    def __len__(self) -> int:
        return int(self._info.get("total_episodes", 0))

    def append(self, encoded: EncodedEpisode) -> None:
        features = self._info.get("features", {})
        has_labels_column = not features or LABELS_COLUMN in features
        if not has_labels_column and encoded.ticks_per_frame > 1:
            encoded = encoded.repeat_frames()  # as the first release stored them
        self._check_fit(encoded)
        episode = encoded.episode
        has_pinching = "pinching" in features if features else episode.pinching is not None
        if has_pinching and episode.pinching is None:
            labels = episode.notes.labels | {PINCHING_LABEL: "false"}
            episode = replace(episode, notes=episode.notes.model_copy(update={"labels": labels}))
            encoded = replace(encoded, episode=episode)
        index = len(self)
        first_frame = self._info.get("total_frames", 0)
        columns = build_columns(episode, encoded.ticks_per_frame, has_pinching=has_pinching)
        frames = np.arange(len(columns[ACTION]))
        columns |= {
            "timestamp": (frames / _get_fps(encoded)).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, index),
            "index": first_frame + frames,
            "task_index": np.zeros_like(frames),
        }
        arrays = {
            name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            if values.ndim == 2
            else values
            for name, values in columns.items()
        }
        if has_labels_column:
            arrays[LABELS_COLUMN] = build_labels_column(
                episode, encoded.ticks_per_frame, len(frames)
            )
        location = _locate_episode(index)
        for key, mp4 in zip(VIDEO_KEYS, encoded.mp4s, strict=True):
            _write_video(self.root / _VIDEO_PATH.format(video_key=key, **location), mp4)
        _write_table(self.root / _DATA_PATH.format(**location), pa.table(arrays))
        row = _build_episode_row(encoded, columns, location)
        _write_table(self.root / _ROW_PATH.format(**location), pa.Table.from_pylist([row]))
        self._info = (self._info or self._begin(encoded, columns)) | {
            "total_episodes": index + 1,
            "total_frames": first_frame + len(frames),
            "splits": {"train": f"0:{index + 1}"},
        }
        write_json(self.root / INFO_FILE, self._info)

    @contextmanager
    def rebuild(self) -> Iterator["DatasetWriter"]:
        """Yield an empty dataset, whose episodes replace this one's if the block ends well."""
        draft_root = self.root / _REBUILD_DRAFT
        shutil.rmtree(draft_root, ignore_errors=True)  # from a run that was killed
        try:
            yield (draft := DatasetWriter(draft_root, self._provenance.recipe))
            if not len(draft):  # nothing else would replace the old files
                for name in ("data", "videos", "meta/episodes"):
                    (draft_root / name).mkdir()
                (self.root / INFO_FILE).unlink()
            draft_root.rename(self.root / _REBUILD_COMPLETE)
        finally:
            shutil.rmtree(draft_root, ignore_errors=True)
        finish_rebuild(self.root)
        self._info = draft._info

    def reuse_videos(self, index: int, episode: Episode) -> EncodedEpisode:
        """Return `episode` with the stored videos of episode `index`, for a rebuild."""
        row = self._row(index)
        location = _locate_episode(index)
        return EncodedEpisode(
            episode=episode,
            mp4s=[self.root / _VIDEO_PATH.format(video_key=key, **location) for key in VIDEO_KEYS],
            image_shapes=self._image_shapes,
            image_stats=[
                {name: row[f"stats/{key}/{name}"] for name in (*QUANTILES, "mean", "std", "count")}
                for key in VIDEO_KEYS
            ],
            ticks_per_frame=self._ticks_per_row,
        )

    def write_stats(self) -> None:
        """`meta/stats.json`, with which LeRobot's own policies normalise."""
        features = defaultdict[str, Stats](lambda: defaultdict(list))
        for index in range(len(self)):
            for column, value in self._row(index).items():
                if column.startswith("stats/"):
                    _, feature, name = column.split("/")
                    features[feature][name].append(value)
        write_json(self.root / "meta/stats.json", {k: _pooled(v) for k, v in features.items()})

    @property
    def _image_shapes(self) -> list[tuple[int, ...]]:
        return [tuple(self._info["features"][key]["shape"]) for key in VIDEO_KEYS]

    @property
    def _ticks_per_row(self) -> int:
        return int(self._info["features"].get(TICKS_PREFIX + "held", {"shape": [1]})["shape"][0])

    def _check_fit(self, encoded: EncodedEpisode) -> None:
        if not self._info:
            return
        stored = (self._info["fps"], self._ticks_per_row, self._image_shapes)
        offered = (_get_fps(encoded), encoded.ticks_per_frame, encoded.image_shapes)
        if stored != offered:
            description = "{:g} Hz (film_every={}) with frames of {}"
            raise FoldbotError(
                f"{self.root} is {description.format(*stored)}, but the next episode is "
                f"{description.format(*offered)}. A dataset has one rate and size: convert those "
                "bags apart"
            )

    def _row(self, index: int) -> dict[str, Any]:
        return dict(
            read_table(self.root / _ROW_PATH.format(**_locate_episode(index))).to_pylist()[0]
        )

    def _begin(self, first: EncodedEpisode, columns: dict[str, np.ndarray]) -> dict[str, Any]:
        """Write the task table, and return the part of `info.json` that never changes."""
        tasks = pa.table({"task_index": [0], "task": [TASK]}).to_pandas().set_index("task")
        _write_table(self.root / "meta/tasks.parquet", pa.Table.from_pandas(tasks))
        if first.ticks_per_frame > 1:
            self._provenance.model_copy(update={"format_version": 2}).save(self.root)
        rate_hz = _get_fps(first)
        features: dict[str, Any] = {
            name: {
                "dtype": values.dtype.name,
                "shape": values.shape[1:] or (1,),
                "names": JOINTS if name in (STATE, ACTION) else None,
            }
            for name, values in columns.items()
        }
        features[LABELS_COLUMN] = {"dtype": "string", "shape": (1,), "names": None}
        for key, (height, width, channels) in zip(VIDEO_KEYS, first.image_shapes, strict=True):
            stream = {"height": height, "width": width, "channels": channels, "fps": rate_hz}
            coding = {"codec": "h264", "pix_fmt": pixel_format(height, width)}
            features[key] = {
                "dtype": "video",
                "shape": (height, width, channels),
                "names": ["height", "width", "channels"],
                "info": {f"video.{name}": value for name, value in (stream | coding).items()}
                | {"has_audio": False, "is_depth_map": False},
            }
        return {
            "codebase_version": "v3.0",
            "robot_type": "bi_so_follower",
            "fps": rate_hz,
            "total_tasks": 1,
            "chunks_size": _FILES_PER_CHUNK,
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH,
            "features": features,
        }


def _build_episode_row(
    encoded: EncodedEpisode, columns: dict[str, np.ndarray], location: dict[str, int]
) -> dict[str, Any]:
    """One row of `meta/episodes`: where the episode lies, its statistics and its outcome."""
    length = len(columns[ACTION])
    row = {
        "episode_index": columns["episode_index"][0],
        "tasks": [TASK],
        "length": length,
        "dataset_from_index": columns["index"][0],
        "dataset_to_index": columns["index"][-1] + 1,
        "outcome": encoded.episode.outcome.model_dump_json(),
        "notes": encoded.episode.notes.model_dump_json(),
    }
    for directory in ("data", "meta/episodes", *(f"videos/{key}" for key in VIDEO_KEYS)):
        row |= {f"{directory}/{name}": value for name, value in location.items()}
    for key in VIDEO_KEYS:
        row[f"videos/{key}/from_timestamp"] = 0.0
        row[f"videos/{key}/to_timestamp"] = length / _get_fps(encoded)
    stats = {
        name: compute_stats(values.reshape(length, -1), length) for name, values in columns.items()
    }
    for feature, named in (stats | dict(zip(VIDEO_KEYS, encoded.image_stats, strict=True))).items():
        row |= {f"stats/{feature}/{name}": value for name, value in named.items()}
    return row
