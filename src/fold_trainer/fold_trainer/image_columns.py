"""The frames of a LeRobot dataset that stores images in its Parquet files instead of videos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fold_core.errors import FoldbotError, reading
from fold_core.fingerprint import fingerprint_file, fingerprint_values
from fold_core.pixels import decode_image

_BATCH_ROWS = 8
_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class ImageColumn:
    """One camera's images for one episode, decoded each time they are asked for."""

    path: Path
    key: str
    row_indices: tuple[int, ...]  # in the file, rising, one for each tick
    upside_down: bool

    @property
    def frames(self) -> int:
        return len(self.row_indices)

    @property
    def fingerprint(self) -> str:
        return fingerprint_values(
            fingerprint_file(self.path), self.key, self.row_indices, self.upside_down
        )

    def at(self, ticks: Sequence[int]) -> Iterator[np.ndarray]:
        """`ticks` rise."""
        with reading(f"{self.key} in {self.path}"):
            for cell in self._read_cells([self.row_indices[tick] for tick in ticks]):
                if not (encoded := (cell.as_py() or {}).get("bytes")):
                    raise FoldbotError(f"{self.path} has a row with no embedded {self.key}")
                pixels = decode_image(encoded, f"{self.key} in {self.path}", cv2.IMREAD_COLOR_RGB)
                yield pixels[::-1, ::-1] if self.upside_down else pixels

    def _read_cells(self, row_indices: list[int]) -> Iterator[pa.Scalar]:
        """Read only the row groups that hold `row_indices`, a few rows at a time."""
        requested = set(row_indices)
        with pq.ParquetFile(self.path, buffer_size=_BUFFER_BYTES) as file:
            end = 0
            for group in range(file.num_row_groups):
                start = end
                end += file.metadata.row_group(group).num_rows
                if end <= row_indices[0]:
                    continue
                batches = file.iter_batches(_BATCH_ROWS, [group], [self.key], use_threads=False)
                cells = (cell for batch in batches for cell in batch.column(0))
                for index, cell in enumerate(cells, start):
                    if index in requested:
                        yield cell
                    if index == row_indices[-1]:
                        return
