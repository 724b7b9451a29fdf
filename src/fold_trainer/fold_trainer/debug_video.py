"""The curves that show what training makes of an episode."""

from collections.abc import Sequence

from fold_core.episode import Episode, unknown
from fold_trainer import values
from fold_trainer.advantages import CLIP, advantages
from fold_trainer.overlay import Curve
from fold_trainer.recipe import Weighting
from fold_trainer.trials import trials_of


def learning_curves(
    episodes: Sequence[Episode], weighting: Weighting | None = None
) -> list[dict[str, Curve]]:
    """For each episode: reward so far, value, and its advantage among these episodes."""
    weighting, by_episode = weighting or Weighting(), [list(trials_of(each)) for each in episodes]
    trials = [trial for some in by_episode for _, trial in some]
    remaining, curves = iter(advantages(trials, weighting.damping, weighting.beta)), []
    for episode, some in zip(episodes, by_episode, strict=True):
        reward, value, advantage = unknown(3, len(episode))
        for span, trial in some:
            reward[span], advantage[span] = trial.reward.cumsum(), next(remaining)
            if (success := trial.logged(0)) is not None:
                estimate = values.estimate(success, trial.success)
                value[span] = values.value(trial.reward, estimate)
        curves.append(
            {
                "reward so far": Curve(reward, -1, 1),
                "value": Curve(value, -1, 1),
                "advantage": Curve(advantage, -CLIP, CLIP),
            }
        )
    return curves
