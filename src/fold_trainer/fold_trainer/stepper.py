"""Takes optimiser steps and draws their curves, for `train` and for the flywheel."""

import ctypes
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from fold_core.errors import FoldbotError
from fold_policy import checkpoint
from fold_policy.card import Card
from fold_policy.compiler import CPU_OPTIONS
from fold_policy.network.model import Network
from fold_trainer.batches import Batches
from fold_trainer.layerwise import wrap_layers
from fold_trainer.learner import Learner, choose_trained
from fold_trainer.lora import add_adapters
from fold_trainer.losses import Batch, loss_terms, total_loss
from fold_trainer.recipe import Recipe
from fold_trainer.resident import Resident
from fold_trainer.team import Team
from fold_trainer.workers import progress_bar

_LOG_EVERY = 25


def _keep_freed_memory() -> None:
    """glibc would return each step's activations to the kernel, and fault them in again."""
    mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
    mallopt(trim_threshold, 2**30)
    mallopt(mmap_threshold, 2**25)  # its most


class _Objective(nn.Module):
    """DDP and FSDP hook into a module's `forward`, and the network has none."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device) -> None:
        super().__init__()
        self.network, self._device = network, device
        self._weights = recipe.losses.model_dump()
        self._halve = recipe.bfloat16 and checkpoint.has_native_bfloat16(device)
        if recipe.lora_rank:
            base_dtype = torch.bfloat16 if self._halve else torch.float32
            add_adapters(network, recipe.lora_rank, base_dtype, recipe.seed)
        is_layerwise = recipe.lora_rank > 0 or recipe.activation_checkpointing
        if is_layerwise:
            wrap_layers(
                network, compiled=recipe.compile, checkpointed=recipe.activation_checkpointing
            )
        self._loss = torch.compile(
            self._plain_loss, disable=is_layerwise or not recipe.compile, options=CPU_OPTIONS
        )

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        return self._loss(batch)

    def _plain_loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._halve):
            terms = loss_terms(self.network, batch)
        return total_loss(terms, self._weights), {k: v.mean.detach() for k, v in terms.items()}


class Stepper:
    def __init__(self, network: Network, recipe: Recipe, team: Team) -> None:
        self._recipe, self._team = recipe, team
        _keep_freed_memory()
        choose_trained(network, recipe)
        objective = _Objective(network, recipe, team.device).to(team.device)
        self._objective = team.spread(objective, shard=recipe.shard)
        self.learner, self._resident = Learner(network, recipe), None
        if recipe.resident_share and team.device.type == "cuda":
            all_bytes = torch.cuda.get_device_properties(team.device).total_memory
            self._resident = Resident(team.device, recipe.resident_share * all_bytes)

    def run(self, batches: Batches, last_step: int, curves_folder: Path) -> Iterator[int]:
        """Yields the number of each step once it is taken."""
        learner, sums, leads = self.learner, Counter[str](), self._team.leads
        if self._resident:
            self._resident.keep_only(batches.samples)
        with (
            SummaryWriter(curves_folder, purge_step=learner.step + 1)
            if leads
            else nullcontext() as curves,
            progress_bar("Training", last_step, learner.step, shown=leads) as advance,
        ):
            while learner.step < last_step:
                sums.update(self._step(batches))
                advance(f"action loss {sums['loss/action'] / sums['steps']:.3f}")
                if curves and (learner.step % _LOG_EVERY == 0 or learner.step == last_step):
                    _log(curves, sums, learner.step, self._recipe.batch)
                    sums.clear()
                yield learner.step

    def save(self, folder: Path, state: Path, card: Card, batches: Batches) -> None:
        """The checkpoint, and then the state to resume from."""
        weights = self.learner.averaged()
        if self._team.leads:
            if batches.fast:
                batches.fast.save(folder)
            checkpoint.save(folder, card, weights, batches.statistics)
        self.learner.save(state, write=self._team.leads)

    def _step(self, batches: Batches) -> Counter[str]:
        recipe, team, learner, began_s = self._recipe, self._team, self.learner, time.perf_counter()
        count = team.size * -(-recipe.batch // (recipe.micro_batch * team.size))
        parts = np.array_split(range(recipe.batch), count)[team.rank :: team.size]
        # Every process must run as many backward passes. An empty part is one sample of weight 0.
        subsets = [slice(part[0], part[-1] + 1) if len(part) else slice(0, 1) for part in parts]
        # One seed for the whole batch: the samples depend on neither `micro_batch` nor the team.
        rng = np.random.default_rng([recipe.seed, learner.step])
        micro_batches = batches.draw_micro_batches(recipe.batch, subsets, rng, self._resident)
        losses = []  # read only at the end, so that a GPU works while the next batch is drawn
        for index, micro_batch in enumerate(micro_batches):
            scale = team.size if len(parts[index]) else 0  # gradients are averaged over the team
            is_last = index == len(parts) - 1 or recipe.shard
            with nullcontext() if is_last else team.accelerator.no_sync(self._objective):
                loss, terms = self._objective(micro_batch)
                (loss * scale).backward()
            losses.append((scale, terms | {"total": loss.detach()}))
        figures: Counter[str] = Counter()
        for weight, named in losses:
            figures.update({f"loss/{name}": weight * float(each) for name, each in named.items()})
        try:
            figures.update({"gradient_norm": learner.update(), "steps": 1})
        except FloatingPointError:
            raise FoldbotError(
                f"training diverged at step {learner.step}: lower optimiser.rate"
            ) from None
        figures.update({"seconds": time.perf_counter() - began_s})
        return figures


def _log(curves: SummaryWriter, sums: Counter[str], step: int, batch: int) -> None:
    steps, seconds = sums.pop("steps"), sums.pop("seconds")
    curves.add_scalar("samples_per_s", steps * batch / seconds, step)
    for name, total in sums.items():
        curves.add_scalar(name, total / steps, step)
    curves.flush()
