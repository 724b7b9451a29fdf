"""The columns of our datasets: from an episode, and back.

An episode that was filmed at every k-th tick has one row for each fresh frame, at 1/k of the rate,
so that LeRobot never reads a repeated frame. Its `ticks.*` columns hold the k ticks of each row.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt

from fold_core.config import Config
from fold_core.episode import Episode, Notes, Outcome
from fold_core.lerobot_features import ACTION, STATE

# LeRobot's editing tools keep an episode's rows, but rebuild `meta/episodes` without our labels.
LABELS_COLUMN = "foldbot_episode"
TICKS_PREFIX = "ticks."


class EpisodeLabels(Config):
    """The JSON in LABELS_COLUMN on an episode's first row. Its other rows are empty."""

    outcome: Outcome
    notes: Notes
    tick_count: PositiveInt
    ticks_per_row: PositiveInt


def build_columns(
    episode: Episode, ticks_per_row: int, *, has_pinching: bool
) -> dict[str, np.ndarray]:
    """Return (rows,) or (rows, n) arrays by column name."""
    columns = {
        STATE: episode.joints_rad.astype(np.float32),
        ACTION: episode.actions_rad.astype(np.float32),
        "intervention": episode.intervention,
        "held": episode.held,
        "predictions": episode.predictions.astype(np.float32),
        "keypoints_m": episode.keypoints_m.reshape(len(episode), -1).astype(np.float32),
    }
    if has_pinching:
        no_pinching = np.zeros((len(episode), 2), bool)
        columns["pinching"] = no_pinching if episode.pinching is None else episode.pinching
    if ticks_per_row == 1:
        return columns
    first_ticks = np.arange(0, len(episode), ticks_per_row)
    ticks = np.minimum(first_ticks[:, None] + np.arange(ticks_per_row), len(episode) - 1)
    row_columns = {name: values[first_ticks] for name, values in columns.items()}
    row_columns[ACTION] = columns[ACTION][ticks[:, -1]]  # the target to reach by the next row
    return row_columns | {
        TICKS_PREFIX + name: values[ticks].reshape(len(ticks), -1)
        for name, values in columns.items()
    }


def build_labels_column(episode: Episode, ticks_per_row: int, row_count: int) -> pa.Array:
    labels = EpisodeLabels(
        outcome=episode.outcome,
        notes=episode.notes,
        tick_count=len(episode),
        ticks_per_row=ticks_per_row,
    )
    return pa.array([labels.model_dump_json(), *[""] * (row_count - 1)])


def read_labels_column(table: pa.Table) -> EpisodeLabels | None:
    """`table` holds one episode's rows."""
    if LABELS_COLUMN not in table.column_names or not (text := table[LABELS_COLUMN][0].as_py()):
        return None
    return EpisodeLabels.model_validate_json(text)


def read_values(table: pa.Table, name: str) -> np.ndarray:
    """Return a column's values as one flat array."""
    values: Any = table[name].combine_chunks()
    if isinstance(values, pa.ExtensionArray):  # Hugging Face's Array2D
        values = values.storage
    while pa.types.is_nested(values.type):
        values = values.flatten()
    return np.asarray(values.to_numpy(zero_copy_only=False))
