"""Every training frame of some sources as flat arrays, with the chance that each is drawn."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fold_core.errors import FoldbotError
from fold_core.knobs import HORIZON
from fold_core.robot import CAMERAS, JOINTS
from fold_trainer import weights
from fold_trainer.corpus import Corpus, joined
from fold_trainer.frames import Reel
from fold_trainer.lessons import TARGETS, Lessons
from fold_trainer.recipe import Recipe
from fold_trainer.resampling import at_speed, frames_needed
from fold_trainer.workers import available_cores


class Samples:
    def __init__(
        self, corpora: Sequence[Corpus], recipe: Recipe, image_size: tuple[int, int]
    ) -> None:
        lessons = Lessons(corpora, recipe.weighting)
        self.rates, self._image_size = lessons.rates, image_size
        sources = [corpus.source for corpus in corpora]
        masses = weights.source_masses(
            list(map(len, corpora)),
            [s.share for s in sources],
            [s.bucket for s in sources],
            recipe.buckets,
        )
        parts = []
        for corpus, lesson, mass in zip(corpora, lessons.by_corpus, masses, strict=True):
            priority = lesson["priority"] * corpus.columns["emphasis"]
            if not priority.any():
                raise FoldbotError(f"the weighting gives no frame of {corpus.source.path} a chance")
            within = priority / priority.sum()
            is_tilted = recipe.weighting.across_sources and lesson["is_reinforced"].all()
            tilt = priority.mean() if is_tilted else 1
            importance = weights.importance(within, corpus.columns["episode_frames"]) / tilt
            parts.append(
                corpus.columns | lesson | {"chance": mass * tilt * within, "importance": importance}
            )
        self.columns = columns = joined(parts)
        if not (columns["imitated"] & (columns["chance"] > 0)).any():
            raise FoldbotError("these sources hold no demonstration or correction to imitate")
        total = columns["chance"].sum()
        self.mix = [float(part["chance"].sum() / total) for part in parts]  # of a batch, by source
        self._cumulative = np.cumsum(columns["chance"] / total)
        targets = joined([corpus.targets for corpus in corpora])
        targets |= {name: columns[name][:, None] for name in TARGETS}
        self.targets = {
            name: values for name, values in targets.items() if np.isfinite(values).any()
        }
        episodes = [episode for corpus in corpora for episode in corpus.episodes]
        frames = [len(ticks) for corpus in corpora for ticks in corpus.ticks]
        self.reels = [reel for corpus in corpora for reel in corpus.reels]
        self._episode = np.repeat(np.arange(len(episodes)), frames)
        self._first_ticks = np.cumsum([0, *map(len, episodes)])
        self._advice_rad = [corpus.advice_rad for corpus in corpora]
        self._first_rows = np.cumsum([0, *map(len, corpora)])
        self._actions_rad = np.concatenate([episode.actions_rad for episode in episodes])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows, with replacement."""
        return np.searchsorted(self._cumulative, rng.random(count) * self._cumulative[-1], "right")

    def places(self, rows: np.ndarray) -> tuple[list[Reel], list[int]]:
        """Each row's reel, and its frame in that."""
        reels = [self.reels[episode] for episode in self._episode[rows].tolist()]
        return reels, self.columns["frame"][rows].tolist()

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        """(n, cameras, height, width, 3) uint8."""
        pixels = np.empty((len(rows), len(CAMERAS), *self._image_size, 3), np.uint8)
        jobs = zip(*self.places(rows), pixels, strict=True)
        if uncached := [job for job in jobs if not Reel.read(*job)]:
            with ThreadPoolExecutor(available_cores()) as pool:  # decoders release the GIL
                list(pool.map(lambda job: Reel.decode(*job), uncached))
        return pixels

    def chunks(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Targets (n, HORIZON, 12), the last repeated past the end, and which steps are real."""
        chunks_rad = np.empty((len(rows), HORIZON, len(JOINTS)))
        is_real, speeds = np.ones(chunks_rad.shape[:2], bool), self.columns["speed"][rows]
        for index, source in enumerate(np.searchsorted(self._first_rows, rows, "right") - 1):
            if (advice_rad := self._advice_rad[source]) is not None:
                chunks_rad[index] = advice_rad[rows[index] - self._first_rows[source]]
                speeds[index] = 0  # nothing that was recorded is needed
        for speed in np.unique(speeds[speeds > 0]).tolist():
            some = rows[alike := speeds == speed]
            first, last = self.columns["tick"][some], self.columns["last_tick"][some]
            ticks = np.minimum(first[:, None] + np.arange(frames_needed(speed)), last[:, None])
            actions_rad = self._actions_rad[self._first_ticks[self._episode[some], None] + ticks]
            chunks_rad[alike], is_real[alike] = at_speed(actions_rad, last - first + 1, speed)
        return chunks_rad, is_real
