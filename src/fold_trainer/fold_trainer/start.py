"""What a run starts from: fresh weights, pretrained towers or a whole checkpoint."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_core.units import Units
from fold_policy import checkpoint, sources
from fold_policy.card import CARD_FILE, Card
from fold_policy.foreign import pretrained
from fold_policy.hub import local_folder
from fold_policy.network.model import Network
from fold_policy.statistics import Statistics
from fold_trainer.fast import FAST_FILE, FastTokenizer
from fold_trainer.losses import HEADS
from fold_trainer.recipe import Adaptation, Recipe
from fold_trainer.samples import Samples

_CHUNKS_TO_FIT = 20_000


@dataclass(frozen=True)
class Start:
    network: Network
    folder: Path | None = None  # of a checkpoint whose scales are kept; the rest comes from it
    card: Card | None = None
    statistics: Statistics | None = None

    @property
    def units(self) -> Units:
        return self.card.units if self.card else Units.RADIANS

    @property
    def image_size(self) -> tuple[int, int]:
        return self.network.architecture.vision.image

    @classmethod
    def of_checkpoint(cls, folder: Path) -> Self:
        card = Card.load(folder / CARD_FILE).overridden(["precision=float32"])
        network = checkpoint.load_network(folder, card, torch.device("cpu"))
        return cls(network, folder, card, checkpoint.load_statistics(folder))

    @classmethod
    def of_recipe(cls, recipe: Recipe) -> Self:
        folder = local_folder(recipe.start_from) if recipe.start_from else None
        if folder and not sources.is_pi05(folder):
            return cls.of_checkpoint(sources.resolve(str(folder)))._adapted(recipe.adapt)
        torch.manual_seed(recipe.seed)
        network = Network(recipe.architecture)
        if folder:
            pretrained.load_pi05(network, folder)
        elif recipe.siglip:
            pretrained.load_siglip(network, local_folder(recipe.siglip))
        return cls(network)._adapted(recipe.adapt)

    def fitted(self, samples: Samples) -> tuple[Statistics, FastTokenizer | None]:
        """The statistics and the tokenizer, fitted on the data unless the start brings its own."""
        imitated = np.flatnonzero(samples.columns["imitated"])
        rows = np.random.default_rng(0).permutation(imitated)[:_CHUNKS_TO_FIT]
        states_rad, chunks_rad = samples.columns["joints_rad"][rows], samples.chunks(rows)[0]
        statistics = self.statistics or Statistics.fit(states_rad, chunks_rad)
        if not (vocabulary := self.network.architecture.fast_vocabulary):
            return statistics, None
        if self.folder and (self.folder / FAST_FILE).exists():
            return statistics, FastTokenizer.load(self.folder)
        offsets = self.units.from_radians(chunks_rad) - self.units.from_radians(states_rad)[:, None]
        return statistics, FastTokenizer.fit(offsets, vocabulary)

    def card_after(self, samples: Samples, recipe: Recipe, rate_hz: int) -> Card:
        """A head that training leaves alone is not vouched for: the features beneath it move.

        A fine-tune moves them little, and keeps the checkpoint's heads.
        """
        network = self.network
        heads = {*network.current_heads, *network.fast_heads, *network.flow_heads}
        trained = {
            head
            for head in heads
            if getattr(recipe.losses, head) and HEADS[head][0] in samples.targets
        }
        if recipe.fine_tune and self.card:
            trained |= heads.intersection(self.card.trained_heads)
        return Card(
            architecture=network.architecture,
            units=self.units,
            rate_hz=rate_hz,
            knobs=dict.fromkeys(GARMENT_TYPES, recipe.knobs) | recipe.knobs_by_type,
            trained_heads=tuple(sorted(trained)),
        )

    def _adapted(self, adapt: Adaptation) -> Self:
        network = adapt_network(self.network, adapt)
        kept = () if adapt.refit else (self.folder, self.card, self.statistics)
        return type(self)(network, *kept)


def adapt_network(source: Network, adapt: Adaptation) -> Network:
    """Return a network with the architecture changes of `adapt`, sharing `source`'s weights."""
    changes: dict[str, bool | int] = dict.fromkeys(adapt.drop, False)
    if adapt.rotate_top_image is not None:
        changes["rotate_top_image"] = adapt.rotate_top_image
    if adapt.max_committed_steps:
        current_steps = source.architecture.max_committed_steps
        if current_steps not in (0, adapt.max_committed_steps):
            raise FoldbotError(
                f"adapt.max_committed_steps={adapt.max_committed_steps}, but the checkpoint has "
                f"max_committed_steps={current_steps}. Remove the key, or set it to {current_steps}"
            )
        changes["max_committed_steps"] = adapt.max_committed_steps
    network = checkpoint.skeleton(source.architecture.updated(changes, "adapt"))
    weights = source.state_dict()
    if adapt.max_committed_steps:
        weights.setdefault("committed_projection", torch.zeros(network.committed_projection.shape))
    network.load_state_dict({name: weights[name] for name in network.state_dict()}, assign=True)
    return network


def save_adapted_checkpoint(source: Path, adapt: Adaptation, output_directory: Path) -> None:
    """Copy the checkpoint `source`, applying the architecture changes of `adapt`."""
    if adapt.refit:
        raise FoldbotError(
            "adapt.refit=true needs training before the policy can run. Use it with "
            "`foldbot train`, and start the flywheel from that run"
        )
    network = adapt_network(Start.of_checkpoint(source).network, adapt)
    card = Card.load(source / CARD_FILE)
    heads = {*network.current_heads, *network.fast_heads, *network.flow_heads}
    changes = {
        "architecture": network.architecture,
        "trained_heads": tuple(head for head in card.trained_heads if head in heads),
    }
    if (source / FAST_FILE).exists():
        FastTokenizer.load(source).save(output_directory)
    checkpoint.save(
        output_directory,
        card.model_copy(update=changes),
        network.state_dict(),
        checkpoint.load_statistics(source),
    )
