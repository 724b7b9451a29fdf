"""Advantages over a whole pool of trials: baselines, blending by age, normalising, the boost."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Self

import numpy as np

from fold_core.config import Config
from fold_core.garments import GarmentType
from fold_trainer import values
from fold_trainer.values import Trial

CLIP = 2.0
_RECENT_SHARE, _ELIGIBLE_SHARE = 0.9, 0.5
_ENOUGH = 5
_BOOST, _BOOST_QUANTILE = 0.3, 0.8
_DEFAULT_DAMPING = 0.5

type Damping = float | Literal["fit"]


def grouped[K](trials: Iterable[Trial], key: Callable[[Trial], K]) -> dict[K, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return dict(groups)


def by_garment(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    return grouped(trials, lambda trial: trial.garment)


def _by_type(trials: Iterable[Trial]) -> dict[GarmentType, list[Trial]]:
    return grouped(trials, lambda trial: trial.garment_type)


def _eligible(trials: Iterable[Trial], share: float = _ELIGIBLE_SHARE) -> list[Trial]:
    return [trial for trial in trials if trial.is_fresh and trial.share >= share]


class Rates(Config):
    """How often recent policies have met some mark."""

    by_garment: dict[str, float] = {}
    by_type: dict[GarmentType, float] = {}

    @classmethod
    def of(
        cls, trials: Iterable[Trial], met: Callable[[Trial], bool] = lambda t: t.success
    ) -> Self:
        groups = by_garment(_eligible(trials, _RECENT_SHARE))
        rates = {name: float(np.mean(list(map(met, some)))) for name, some in groups.items()}
        types = _by_type(some[0] for some in groups.values())
        means = {key: np.mean([rates[each.garment] for each in one]) for key, one in types.items()}
        return cls.model_validate({"by_garment": rates, "by_type": means})

    def at(self, garment: str, garment_type: GarmentType) -> float:
        return self.by_garment.get(garment, self.by_type.get(garment_type, 0.5))


def segment_advantages(trials: Sequence[Trial]) -> list[np.ndarray]:
    rates, baselines = Rates.of(trials).by_garment, {}
    for garment, some in by_garment(_eligible(trials)).items():
        rate = rates.get(garment, 0.5)
        reach = float(np.mean([trial.checkpoint_frame is not None for trial in some]))
        baselines[garment] = rate, reach / 2, min(rate / reach, 1) - 0.5 if reach > 0.01 else 0
    return [values.segment_advantage(t, *baselines.get(t.garment, (0.5, 0.25, 0))) for t in trials]


def blended_advantages(trials: Sequence[Trial], damping: Damping) -> list[np.ndarray]:
    """An old policy's values say little now, so old trials fall back on their outcomes."""
    dampings = {}
    for garment_type, some in _by_type(trials).items():
        fitted = values.fitted_damping(_eligible(some)) if damping == "fit" else damping
        dampings[garment_type] = _DEFAULT_DAMPING if fitted is None else fitted
    blended = segment_advantages(trials)
    for trial, advantage in zip(trials, blended, strict=True):
        if (success := trial.logged(0)) is not None and not trial.segment_only:
            estimate = values.estimate(success, trial.success)
            gae = values.success_gae(trial.reward, estimate, dampings[trial.garment_type])
            advantage += min(trial.share, 1) * (gae - advantage)
        if (completion := trial.logged(1)) is not None:
            advantage += values.completion_gae(completion, trial.success)
    return blended


def normalised(trials: Sequence[Trial], raw: list[np.ndarray], beta: float) -> list[np.ndarray]:
    """No mean is taken off: the sign decides whether a frame is ever shown as good."""
    pool = np.concatenate(
        [[], *(each for t, each in zip(trials, raw, strict=True) if _eligible([t]))]
    )
    std = pool.std() if len(pool) > 1 and pool.std() >= 1e-8 else 1
    return [(each / (beta * std)).clip(-CLIP, CLIP) for each in raw]


def outcome_advantages(trials: Sequence[Trial], beta: float) -> list[np.ndarray]:
    """One value for a whole trial, for when no value head can be trusted yet."""
    garments, types = by_garment(_eligible(trials)), _by_type(_eligible(trials))

    def mean(some: list[Trial], of: Callable[[Trial], float]) -> float:
        return float(np.average(list(map(of, some)), weights=[trial.share for trial in some]))

    def baseline(trial: Trial) -> float:
        for some in (garments.get(trial.garment, []), types.get(trial.garment_type, [])):
            if len(some) >= _ENOUGH:
                return mean(some, lambda each: each.success)
        return 0.5

    baselines = {garment: baseline(some[0]) for garment, some in by_garment(trials).items()}

    def surplus(trial: Trial) -> float:
        return trial.success - baselines[trial.garment]

    variances = []
    for garment_type, everything in _by_type(trials).items():
        some = eligible if len(eligible := types.get(garment_type, [])) > 1 else everything
        variances.append(max(0, mean(some, lambda t: surplus(t) ** 2) - mean(some, surplus) ** 2))
    std = np.sqrt(np.mean(variances)) if max(variances, default=0) > 1e-12 else 1
    return [np.full(len(t.reward), np.clip(surplus(t) / (beta * std), -CLIP, CLIP)) for t in trials]


def precision_boosts(trials: Sequence[Trial]) -> list[float]:
    """A bonus for the neatest fifth of each garment's successes."""
    bars = {
        garment: np.quantile([trial.margin or 0 for trial in some], _BOOST_QUANTILE)
        for garment, some in by_garment(t for t in trials if t.margin is not None).items()
        if len(some) >= _ENOUGH
    }
    return [
        _BOOST * (trial.margin is not None and trial.margin >= bars.get(trial.garment, np.inf))
        for trial in trials
    ]


def advantages(
    trials: Sequence[Trial], damping: Damping, beta: float, *, outcomes_only: bool = False
) -> list[np.ndarray]:
    """For each trial, (T,) within +-CLIP."""
    if outcomes_only:
        plain = outcome_advantages(trials, beta)
    else:
        plain = normalised(trials, blended_advantages(trials, damping), beta)
    boosts = precision_boosts(trials)
    return [(each + boost).clip(-CLIP, CLIP) for each, boost in zip(plain, boosts, strict=True)]
