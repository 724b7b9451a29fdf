"""How far a policy's chance of success can be believed."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

_BINS = 10

type Forecast = tuple[np.ndarray, bool]  # the (n,) chances given in an episode, and its outcome


def binned(forecasts: Iterable[Forecast]) -> np.ndarray:
    """(3, bins used): each one's share, mean chance and success rate. Episodes count alike."""
    sums = np.zeros((3, _BINS))
    for chances, success in forecasts:
        said = chances[np.isfinite(chances)]
        bins = np.minimum(said * _BINS, _BINS - 1).astype(int)
        parts = (np.ones_like(said), said, np.full_like(said, success))
        sums += [np.bincount(bins, each / len(said), _BINS) for each in parts]
    mass, said, happened = sums[:, sums[0] > 0]
    return np.array([mass / mass.sum(), said / mass, happened / mass])


def draw(panel: Axes, forecasts: Iterable[Forecast]) -> None:
    shares, said, happened = binned(forecasts)
    panel.plot([0, 1], [0, 1], color="grey", linestyle=":")
    if len(shares):
        panel.scatter(said, happened, 10 + 900 * shares, alpha=0.7)
        panel.set_title(f"mean calibration error {shares @ abs(said - happened):.2f}")
    panel.set(xlabel="predicted success", ylabel="share folded")
