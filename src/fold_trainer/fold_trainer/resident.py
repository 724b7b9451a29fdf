"""Training frames kept in a GPU's memory, so that a batch is gathered there and not sent."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fold_trainer.frames import Reel
from fold_trainer.samples import Samples


class Resident:
    """A reel moves in when it is first drawn, while there is room, and out when it is dropped."""

    def __init__(self, device: torch.device, room_bytes: float) -> None:
        self._device, self._room_bytes = device, room_bytes
        self._frames: dict[Path, Tensor] = {}

    def keep_only(self, samples: Samples) -> None:
        for path in self._frames.keys() - {reel.path for reel in samples.reels}:
            self._room_bytes += self._frames.pop(path).nbytes

    def pixels(self, samples: Samples, rows: np.ndarray) -> Tensor:
        """(n, cameras, height, width, 3) uint8, on the device."""
        reels, indices = samples.places(rows)
        held = list(map(self._held, reels))
        absent = rows[[each is None for each in held]]
        sent = iter(torch.as_tensor(samples.pixels(absent), device=self._device))
        pairs = zip(held, indices, strict=True)
        return torch.stack([next(sent) if each is None else each[index] for each, index in pairs])

    def _held(self, reel: Reel) -> Tensor | None:
        if reel.path not in self._frames and reel.bytes <= self._room_bytes:
            frames = np.empty(reel.shape, np.uint8)
            if reel.read(0, frames):
                self._frames[reel.path] = torch.as_tensor(frames, device=self._device)
                self._room_bytes -= reel.bytes
        return self._frames.get(reel.path)
