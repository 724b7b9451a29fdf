"""One HTML file that shows how a flywheel has gone."""

import base64
import io
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from fold_core.episode import Episode, Strategy
from fold_core.files import replacing
from fold_core.garments import GARMENT_TYPES
from fold_core.results import wilson_interval
from fold_trainer import calibration
from fold_trainer.dataset import Dataset
from fold_trainer.debug_video import learning_curves
from fold_trainer.flywheel.ledger import Ledger
from fold_trainer.flywheel.store import Store
from fold_trainer.flywheel.versions import latest_ledger
from fold_trainer.overlay import film

_UNBIASED = (Strategy.FULL, Strategy.RANDOM)
_RECENT_BATCHES, _VIDEOS = 3, 4
_TEMPLATE = Path(__file__).with_name("report.html")

type Scores = dict[int, np.ndarray]  # by version, (types, 2): folded and attempts


def write_report(store: Store, path: Path) -> None:
    ledger = latest_ledger(store)
    unbiased = {name: each for name, each in ledger.batches.items() if each.strategy in _UNBIASED}
    scores: Scores = defaultdict(lambda: np.zeros((len(GARMENT_TYPES), 2), int))
    for batch in unbiased.values():
        for garment_type, tally in batch.tallies.items():
            scores[batch.version][garment_type.id] += tally
    scores = dict(sorted(scores.items()))
    names = sorted(unbiased)[-_RECENT_BATCHES:]
    recent = [episode for name in names for episode in Dataset(store.fetch("episodes", name))]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(_TEMPLATE.read_text()).render(
        store=store,
        ledger=ledger,
        types=GARMENT_TYPES,
        rows={
            version: [_cell(*t) for t in (*each, each.sum(0))] for version, each in scores.items()
        },
        success=_png(_success(scores)),
        recent=len(recent),
        calibration=_png(_calibration(recent)),
        bandit=_png(_posteriors(ledger)),
        knobs={
            each: ledger.bandit.settled(each, ledger.first_knobs[each]) for each in GARMENT_TYPES
        },
        kept={s: n for s in Strategy if (n := _episodes_of(ledger, s))},
        videos=_failures(recent, ledger),
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8")


def _episodes_of(ledger: Ledger, strategy: Strategy) -> int:
    batches = [batch for batch in ledger.batches.values() if batch.strategy is strategy]
    return sum(attempts for batch in batches for _, attempts in batch.tallies.values())


def _cell(folded: int, attempts: int) -> str:
    if not attempts:
        return ""
    low, high = wilson_interval(folded, attempts)
    return f"{folded}/{attempts} ({low:.0%} to {high:.0%})"


def _png(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return base64.b64encode(file.getvalue()).decode()


def _success(scores: Scores) -> Figure:
    figure = Figure((11, 2.8), layout="constrained")
    panels: Any = figure.subplots(1, len(GARMENT_TYPES) + 1, sharey=True)
    for index, (panel, title) in enumerate(zip(panels, (*GARMENT_TYPES, "all"), strict=True)):
        tallies = {v: np.vstack([each, each.sum(0)])[index] for v, each in scores.items()}
        if tallies := {version: tally for version, tally in tallies.items() if tally[1]}:
            low, high = zip(*(wilson_interval(*tally) for tally in tallies.values()), strict=True)
            panel.fill_between(list(tallies), low, high, alpha=0.2)
            panel.plot(list(tallies), [folded / n for folded, n in tallies.values()], "o-")
        panel.set(title=title, xlabel="version", ylim=(0, 1))
        panel.xaxis.get_major_locator().set_params(integer=True)
    panels[0].set_ylabel("share folded")
    return figure


def _calibration(episodes: Sequence[Episode]) -> Figure:
    figure = Figure((4.6, 4), layout="constrained")
    forecasts = [(each.predictions[:, 0], bool(each.outcome.success)) for each in episodes]
    calibration.draw(figure.subplots(), forecasts)
    return figure


def _posteriors(ledger: Ledger) -> Figure:
    bandit, figure = ledger.bandit, Figure((11, 3), layout="constrained")
    panels = figure.subplots(1, max(1, len(bandit.arms)), sharey=True, squeeze=False)[0]
    for panel, (name, arms) in zip(panels, bandit.arms.items(), strict=False):
        for garment_type in GARMENT_TYPES:
            means, counts = (
                bandit.means(name, garment_type),
                bandit.posterior(name, garment_type).sum(1),
            )
            places = np.arange(len(arms)) + 0.15 * (garment_type.id - 1.5)
            spreads = np.sqrt(means * (1 - means) / (counts + 1))
            panel.errorbar(places, means, spreads, fmt="o", markersize=3, label=garment_type)
        panel.set_xticks(range(len(arms)), [f"{arm:g}" for arm in arms])
        panel.set_title(name, fontsize=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _failures(episodes: Sequence[Episode], ledger: Ledger) -> list[tuple[Episode, str]]:
    """The latest of each type."""
    curves, videos = learning_curves(episodes, ledger.settings.recipe.weighting), []
    latest = {e.garment_type: index for index, e in enumerate(episodes) if not e.outcome.success}
    with tempfile.TemporaryDirectory() as folder:
        for index in list(latest.values())[:_VIDEOS]:
            film(episodes[index], curves[index], path := Path(folder, "failure.mp4"), every=3)
            videos.append((episodes[index], base64.b64encode(path.read_bytes()).decode()))
    return videos
