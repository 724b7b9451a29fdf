"""Draws training batches. A batch depends only on its generator, so a resumed run is exact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from accelerate.utils import slice_tensors
from torch import Tensor

from fold_core.knobs import HORIZON
from fold_core.robot import CAMERAS
from fold_core.units import Units
from fold_policy.committed import encode_committed
from fold_policy.network.model import Inputs
from fold_policy.statistics import Statistics
from fold_trainer.augment import augment
from fold_trainer.fast import FastTokenizer
from fold_trainer.losses import Batch, compute_loss_coefficients, is_advantaged, row_weights
from fold_trainer.recipe import Recipe
from fold_trainer.resident import Resident
from fold_trainer.samples import Samples


@dataclass(frozen=True)
class Batches:
    samples: Samples
    recipe: Recipe
    units: Units
    statistics: Statistics
    fast: FastTokenizer | None
    device: torch.device

    def draw(self, size: int, rng: np.random.Generator, resident: Resident | None = None) -> Batch:
        return next(self.draw_micro_batches(size, [slice(None)], rng, resident))

    def draw_micro_batches(
        self,
        size: int,
        subsets: Sequence[slice],
        rng: np.random.Generator,
        resident: Resident | None = None,
    ) -> Iterator[Batch]:
        """Draw one batch of `size`, and yield its `subsets`. Only their frames are loaded."""
        samples = self.samples
        rows = samples.draw(size, rng)
        batch = self._build_without_pixels(rows, rng)
        batch = batch._replace(loss_coefficients=compute_loss_coefficients(batch))
        augmentation_seed = rng.integers(2**63)
        for subset in subsets:
            if resident:
                pixels = resident.pixels(samples, rows[subset])
            else:
                pixels = self._tensor(samples.pixels(rows[subset]))
            # Last: each copy to a GPU waits for the work that is queued there.
            augmentation_rng = np.random.default_rng(augmentation_seed)
            pixels = augment(pixels, self.recipe.augmentation, augmentation_rng, size, subset)
            micro_batch = slice_tensors(batch, subset)
            yield micro_batch._replace(inputs=micro_batch.inputs._replace(pixels=pixels))

    def _build_without_pixels(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        samples, augmentation = self.samples, self.recipe.augmentation
        size = len(rows)
        columns = {name: values[rows] for name, values in samples.columns.items()}
        chunks_rad, is_real = samples.chunks(rows)
        state, chunks = map(self.units.from_radians, (columns["joints_rad"], chunks_rad))
        jitter = augmentation.state_noise * rng.standard_normal(state.shape)
        gain = 1 + augmentation.joint_gain * rng.uniform(-1, 1, state.shape)
        advantage = columns["advantage"]
        dropouts = [0, *[augmentation.wrist_dropout] * (len(CAMERAS) - 1)]
        actions = gain[:, None] * self.statistics.normalise_chunk(chunks, state)
        max_steps = self.recipe.architecture.max_committed_steps
        inputs = Inputs(
            pixels=torch.empty(size, 0),
            state=self._tensor(gain * (self.statistics.normalise_state(state) + jitter)),
            garment=self._tensor(columns["garment"]),
            committed=self._tensor(encode_committed(actions, columns["delay_steps"], max_steps)),
            advantaged=is_advantaged(self._tensor(advantage), self._tensor(rng.random(size))),
            has_camera=self._tensor(rng.random((size, len(CAMERAS))) >= dropouts),
            has_state=self._tensor(rng.random(size) >= augmentation.state_dropout),
        )
        if self.fast:
            tokens, has_token = map(self._tensor, self.fast.encode(chunks - state[:, None]))
            inputs = inputs._replace(fast_tokens=tokens, has_fast_token=has_token)
        draws = self.recipe.flow_draws
        step_weights = np.repeat([1.0, self.recipe.tail_weight], HORIZON // 2)
        factors = [columns[name] for name in ("importance", "success_debias", "checkpoint_debias")]
        return Batch(
            inputs=inputs,
            actions=self._tensor(actions),
            has_action=self._tensor((is_real & columns["imitated"][:, None]) * step_weights),
            noise=self._noise(rng, size, draws),
            time=self._tensor(0.001 + 0.999 * rng.beta(1.5, 1, (size, draws))),
            targets={name: self._tensor(values[rows]) for name, values in samples.targets.items()},
            row_weights=row_weights(*map(self._tensor, (*factors, np.ones(size)))),
        )

    def _noise(self, rng: np.random.Generator, *batch: int) -> Tensor:
        """As `Statistics.draw_noise`, but on the device: a large batch's is a large product."""
        cholesky = self._tensor(self.statistics.noise_cholesky)
        seeded = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))
        white = torch.randn(*batch, len(cholesky), generator=seeded, device=self.device)
        return (white @ cholesky.T).unflatten(-1, (HORIZON, -1))

    def _tensor(self, array: np.ndarray) -> Tensor:
        dtype = torch.float32 if array.dtype.kind == "f" else None
        return torch.as_tensor(array, dtype=dtype, device=self.device)
