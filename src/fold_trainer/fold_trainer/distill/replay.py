"""The learner's replay buffers, on its device, and the batches that are rendered from them."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import HORIZON
from fold_policy.checkpoint import opened
from fold_policy.network.model import Inputs
from fold_policy.statistics import Statistics
from fold_sim_bridge.embedded.export import Arrays
from fold_trainer.distill.actor import APPEARANCE_PREFIX, SAMPLE_PREFIX
from fold_trainer.distill.labels import TARGET_PREFIX
from fold_trainer.distill.renderer import Renderer, Tensors, sample_sensors
from fold_trainer.distill.settings import Settings
from fold_trainer.losses import Batch, row_weights


class RingBuffer:
    """Named columns on a device. Those in `host_names` are also kept as arrays, for sampling."""

    def __init__(self, capacity: int, device: torch.device, host_names: tuple[str, ...]) -> None:
        self.columns: dict[str, Tensor] = {}
        self._host_columns: Arrays = {}
        self._capacity, self._device, self._host_names = capacity, device, host_names
        self._appended_count = 0

    def __len__(self) -> int:
        return min(self._appended_count, self._capacity)

    def get_host_column(self, name: str) -> np.ndarray:
        return self._host_columns[name][: len(self)]

    def append(self, arrays: Arrays) -> None:
        count = min(len(arrays[self._host_names[0]]), self._capacity)
        rows = (self._appended_count + np.arange(count)) % self._capacity
        device_rows = upload_array(rows, self._device)
        for name, values in arrays.items():
            tensor = upload_array(values[:count], self._device)
            if name not in self.columns:
                self.columns[name] = tensor.new_empty((self._capacity, *tensor.shape[1:]))
            self.columns[name][device_rows] = tensor
        for name in self._host_names:
            column = self._host_columns.setdefault(name, np.empty(self._capacity, np.float32))
            column[rows] = arrays[name][:count]
        self._appended_count += count


def upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


class Replay:
    def __init__(
        self, settings: Settings, statistics: Statistics, renderer: Renderer, device: torch.device
    ) -> None:
        self.samples = RingBuffer(settings.sample_capacity, device, ("weight", "garment"))
        self.appearances = RingBuffer(
            settings.appearance_capacity, device, ("garment", "has_sensor")
        )
        self.episode_counts, self.success_counts = Counter[str](), Counter[str]()  # by group
        self._settings, self._renderer, self._device = settings, renderer, device
        self._rng = np.random.default_rng([settings.seed, 8])
        self._noise_cholesky = upload_array(statistics.noise_cholesky, device)
        step_weights = np.repeat(np.array([1, settings.tail_weight], np.float32), HORIZON // 2)
        self._step_weights = upload_array(np.tile(step_weights, (settings.batch, 1)), device)

    @property
    def has_every_garment_type(self) -> bool:
        if not len(self.appearances):
            return False
        return len(set(self.appearances.get_host_column("garment"))) == len(GARMENT_TYPES)

    def load_episodes(self, spool_directory: Path) -> None:
        """Move the actors' finished files into the buffers."""
        paths = sorted(spool_directory.glob("*.safetensors"))
        for path in paths:
            with opened(path, "np") as file:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                metadata = file.metadata()
            path.unlink()
            self.samples.append(_select_prefixed(arrays, SAMPLE_PREFIX))
            self.appearances.append(_select_prefixed(arrays, APPEARANCE_PREFIX))
            self.episode_counts[metadata["group"]] += 1
            self.success_counts[metadata["group"]] += int(metadata["success"])
        if paths:
            self._cumulative_weights = self.samples.get_host_column("weight").cumsum(dtype=float)

    def sample_fabric_indices(self, garment_ids: np.ndarray) -> np.ndarray:
        """Return a row of `appearances` of the same garment type for each id."""
        indices = np.empty_like(garment_ids, np.int64)
        for garment_id in np.unique(garment_ids):
            rows = np.flatnonzero(self.appearances.get_host_column("garment") == garment_id)
            is_match = garment_ids == garment_id
            indices[is_match] = self._rng.choice(rows, is_match.sum())
        return indices

    def render_frames(
        self, geometry: Tensors, scene_indices: np.ndarray, fabric_indices: np.ndarray
    ) -> Tensor:
        is_degraded = self.appearances.get_host_column("has_sensor")[scene_indices] > 0
        return self._renderer.render(
            geometry,
            self.appearances.columns,
            upload_array(scene_indices, self._device),
            upload_array(fabric_indices, self._device),
            upload_array(sample_sensors(is_degraded, self._rng), self._device),
            int(self._rng.integers(2**31)),
        )

    def sample_batch(self) -> Batch:
        """Each sample is rendered with a new combination of scene, fabric and sensors."""
        settings, rng, device = self._settings, self._rng, self._device
        size, draws = settings.batch, settings.flow_draws
        points = rng.random(size) * self._cumulative_weights[-1]
        rows = np.searchsorted(self._cumulative_weights, points, "right")
        device_rows = upload_array(rows, device)
        columns = {name: values[device_rows] for name, values in self.samples.columns.items()}
        scene_indices = rng.integers(len(self.appearances), size=size)
        fabric_indices = self.sample_fabric_indices(self.samples.get_host_column("garment")[rows])
        # Before rendering: a copy from the host waits for the work that is queued.
        times = upload_array(0.001 + 0.999 * rng.beta(1.5, 1, (size, draws)), device).float()
        inputs = Inputs(
            pixels=self.render_frames(columns, scene_indices, fabric_indices),
            state=columns["state"] + settings.state_noise * torch.randn_like(columns["state"]),
            garment=columns["garment"],
            committed=columns["committed"],
            advantaged=columns["is_advised"],
        )
        white_noise = torch.randn(size, draws, len(self._noise_cholesky), device=device)
        return Batch(
            inputs=inputs,
            actions=columns["actions"],
            has_action=self._step_weights,
            noise=(white_noise @ self._noise_cholesky.T).unflatten(-1, (HORIZON, -1)),
            time=times,
            targets=_select_prefixed(columns, TARGET_PREFIX),
            row_weights=row_weights(*(torch.ones(size, device=device) for _ in range(4))),
        )


def _select_prefixed[Value](values: dict[str, Value], prefix: str) -> dict[str, Value]:
    return {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}
