"""What each frame teaches, given everything else that is being trained on.

Nothing here is stored: it is worked out afresh whenever the sources or their shares change.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fold_core.episode import Episode, Strategy, unknown
from fold_core.success import MAX_STEPS
from fold_trainer import weights
from fold_trainer.advantages import Rates, advantages, by_garment
from fold_trainer.corpus import Columns, Corpus, joined
from fold_trainer.recipe import Weighting
from fold_trainer.trials import mark_takeovers
from fold_trainer.values import Trial

_OPERATOR_ADVANTAGE, _NOT_ADVANTAGED = 0.3, -1.0
_LABEL_SMOOTHING = 0.05
_TAIL_FRAMES, _TAIL_WEIGHT = 20, 20
_UNAIDED = (Strategy.RANDOM, Strategy.FULL, Strategy.CURRICULUM)  # to imitation, only for the heads
TARGETS = ("success", "checkpoint", "ttc")


def _debiasing(trials: Sequence[Trial], met: Callable[[Trial], bool]) -> dict[str, float]:
    """By garment. Importance weights give each trial its source's share, whatever its advantage."""
    rates, factors = Rates.of(trials, met), {}
    for garment, some in by_garment(trials).items():
        masses = [sum(t.share for t in some if met(t) == side) for side in (True, False)]
        factors[garment] = weights.debias(rates.at(garment, some[0].garment_type), *masses)
    return factors


class Lessons:
    def __init__(self, corpora: Sequence[Corpus], weighting: Weighting) -> None:
        self._weighting = weighting
        trials = [
            replace(trial, share=corpus.source.share, segment_only=corpus.source.segment_only)
            for corpus in corpora
            for of_episode in corpus.trials
            for _, trial in of_episode
        ]
        self.rates = Rates.of(trials)
        self._success_debias = _debiasing(trials, lambda trial: trial.success)
        self._checkpoint_debias = _debiasing(trials, lambda trial: trial.reached_checkpoint)
        outcomes_only = weighting.kind == "outcome"
        each = advantages(trials, weighting.damping, weighting.beta, outcomes_only=outcomes_only)
        remaining = iter(each)
        self.by_corpus = [joined(list(self._of_corpus(corpus, remaining))) for corpus in corpora]

    def _of_corpus(self, corpus: Corpus, remaining: Iterator[np.ndarray]) -> Iterator[Columns]:
        counts = Counter(episode.garment for episode in corpus.episodes)
        for episode, ticks, trials in zip(
            corpus.episodes, corpus.ticks, corpus.trials, strict=True
        ):
            lesson = self._by_driver(episode, counts)
            if corpus.source.advised:
                lesson["priority"][:], lesson["imitated"][:] = 1, True
                lesson["advantage"][:] = _OPERATOR_ADVANTAGE
            for span, trial in trials:
                self._add_trial(lesson, episode, span, trial, next(remaining))
            yield {name: values[ticks] for name, values in lesson.items()}

    def _by_driver(self, episode: Episode, counts: Counter[str]) -> Columns:
        weighting, by_operator, length = self._weighting, episode.intervention, len(episode)
        priority = weights.intervention_weights(
            mark_takeovers(episode),
            weighting.window_s * episode.rate_hz,
            weighting.operator,
            weighting.policy,
            weighting.doomed,
        )
        if weighting.kind != "imitation" and episode.notes.strategy is not Strategy.STATION:
            need = weights.failure_priority(self.rates.at(episode.garment, episode.garment_type))
            if episode.notes.strategy is not Strategy.DEMONSTRATION:
                need /= weights.crowding(counts, episode.garment)
            priority[by_operator] = need
        # What was done in an attempt that came to nothing is not copied, whoever did it.
        is_hopeless = episode.outcome.success is False
        return {
            "priority": np.where(by_operator & is_hopeless, weighting.policy, priority),
            "advantage": np.where(by_operator, _OPERATOR_ADVANTAGE, _NOT_ADVANTAGED),
            "imitated": (by_operator | (episode.notes.strategy not in _UNAIDED))
            & (not is_hopeless),
            "is_reinforced": np.zeros(length, bool),
            "success_debias": np.ones(length),
            "checkpoint_debias": np.ones(length),
            **{name: unknown(length) for name in TARGETS},
        }

    def _add_trial(
        self, lesson: Columns, episode: Episode, span: slice, trial: Trial, advantage: np.ndarray
    ) -> None:
        if self._weighting.kind != "imitation":
            lesson["priority"][span] = weights.awr_priority(advantage * self._weighting.resample)
            lesson["advantage"][span] = advantage
            lesson["imitated"][span] = lesson["is_reinforced"][span] = True
        rate = self.rates.at(trial.garment, trial.garment_type)
        frames_left = np.arange(len(advantage))[::-1]
        lesson["success"][span] = trial.success + _LABEL_SMOOTHING * (rate - trial.success)
        lesson["ttc"][span] = trial.success * (1 - frames_left / MAX_STEPS).clip(0)
        if episode.notes.strategy is not Strategy.STATION:
            lesson["checkpoint"][span] = trial.reached_checkpoint
        if trial.reached_checkpoint:
            lesson["checkpoint_debias"][span] = self._checkpoint_debias[trial.garment]
        if (
            trial.success
        ):  # it ends at once while a near miss lingers, so its last frames count more
            tail = np.where(frames_left < _TAIL_FRAMES, _TAIL_WEIGHT, 1)
            lesson["success_debias"][span] = tail * self._success_debias[trial.garment]
