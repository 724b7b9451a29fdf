"""Thompson sampling over the inference knobs, for each garment type."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from fold_core.config import Config
from fold_core.garments import GARMENT_TYPES, GarmentType
from fold_core.knobs import HORIZON, Knobs
from fold_trainer.flywheel.settings import Arms

_MEMORY, _POOLING = 0.9, 0.1
_SHORTEST_STRETCHED = 4
_CONFIDENCE, _DRAWS = 0.9, 2000


class Pull(NamedTuple):
    garment_type: GarmentType
    knobs: Knobs
    success: bool


class Bandit(Config):
    arms: Arms
    tables: dict[str, list[list[tuple[float, float]]]]
    """By knob, (types + 1, arms, 2): Beta parameters for each type, and last for all pooled."""

    @classmethod
    def fresh(cls, arms: Arms) -> Self:
        rows = len(GARMENT_TYPES) + 1
        return cls(arms=arms, tables={name: [[(1, 1)] * len(arms[name])] * rows for name in arms})

    def choose(self, garment_type: GarmentType, base: Knobs, rng: np.random.Generator) -> Knobs:
        """Knobs that have no arms keep their value in `base`."""
        posteriors = {name: self.posterior(name, garment_type) for name in self.arms}
        return self._knobs(base, {name: rng.beta(*each.T) for name, each in posteriors.items()})

    def best(self, garment_type: GarmentType, base: Knobs) -> Knobs:
        return self._knobs(base, {name: self.means(name, garment_type) for name in self.arms})

    def settled(self, garment_type: GarmentType, base: Knobs) -> Knobs:
        """For a checkpoint: an arm that is clearly better for this type, or else the best for all.

        One type's episodes are too few to tell most arms apart.
        """
        rng, scores = np.random.default_rng(0), {}
        for name in self.arms:
            posterior, means = self.posterior(name, garment_type), self.means(name, garment_type)
            draws = rng.beta(posterior[:, 0], posterior[:, 1], (_DRAWS, len(posterior)))
            kept, pooled_means = self._nearest(name, base), self.means(name, None)
            if (draws[:, means.argmax()] > draws[:, kept]).mean() >= _CONFIDENCE:
                scores[name] = means
            elif pooled_means.max() > pooled_means[kept]:
                scores[name] = pooled_means
        return self._knobs(base, scores)

    def posterior(self, name: str, garment_type: GarmentType | None) -> np.ndarray:
        """(arms, 2). With no type, of all types pooled."""
        return np.array(self.tables[name][garment_type.id if garment_type else -1])

    def means(self, name: str, garment_type: GarmentType | None) -> np.ndarray:
        posterior = self.posterior(name, garment_type)
        return posterior[:, 0] / posterior.sum(axis=1)

    def after(self, pulls: Sequence[Pull], rates: Mapping[GarmentType, float]) -> Self:
        """An arm gains by how far an episode beat its type's success rate."""
        if not pulls:
            return self
        tables = {}
        for name, stored in self.tables.items():
            table = 1 + _MEMORY * (np.array(stored) - 1)
            for garment_type, knobs, success in pulls:
                surplus = success - rates.get(garment_type, 0.5)
                table[[garment_type.id, -1], self._nearest(name, knobs), int(surplus < 0)] += abs(
                    surplus
                )
            by_type = table[:-1]
            pooled = by_type.sum(axis=0) / by_type.sum(axis=(0, 2))[:, None]
            by_type += _POOLING * (pooled * by_type.sum(axis=2, keepdims=True) - by_type)
            tables[name] = table.tolist()
        return type(self)(arms=self.arms, tables=tables)

    def _nearest(self, name: str, knobs: Knobs) -> int:
        return int(abs(np.array(self.arms[name]) - getattr(knobs, name)).argmin())

    def _knobs(self, base: Knobs, scores: Mapping[str, np.ndarray]) -> Knobs:
        values = base.model_dump() | {
            name: self.arms[name][each.argmax()] for name, each in scores.items()
        }
        if values["execute_steps"] < _SHORTEST_STRETCHED and "playback_stretch" in scores:
            values["playback_stretch"] = 1
        values["anchor_steps"] = min(values["anchor_steps"], HORIZON - values["execute_steps"])
        return Knobs.parse(values, "the bandit's arms")
