"""How well a policy foresees its own failures, from the result.json of an `eval`.

./foldbot run python benchmarks/foresight.py out/eval/result.json foresight.png
"""

from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure
from scipy.stats import mannwhitneyu

from fold_core.files import read_json
from fold_trainer import calibration

_SECONDS = (0, 2, 4, 6, 8, 10, 15)


def first_flags_s(chances: list[np.ndarray], below: float) -> np.ndarray:
    """When each episode's chance first fell below the mark, or infinity."""
    return np.array([np.append(np.flatnonzero(each < below), np.inf)[0] for each in chances])


def main(result: Path, picture: Path, below: float = 0.3) -> None:
    episodes = read_json(result)["episodes"]
    forecasts = [(np.array(each["predicted_success"]), each["success"]) for each in episodes]
    folded, failed = ([c for c, success in forecasts if success is side] for side in (True, False))
    alarms_s, warnings_s = (first_flags_s(each, below) for each in (folded, failed))
    shares, said, happened = calibration.binned(forecasts)
    print(f"{len(folded)} folded, {len(failed)} failed")
    print(f"Mean chance {shares @ said:.2f}; calibration error {shares @ abs(said - happened):.3f}")
    print(f"Half of the failures are flagged by {np.median(warnings_s):.0f} s")
    for second in _SECONDS:
        # Among those still running: that an attempt has ended tells us more than any head could.
        now = [[each[second] for each in some if len(each) > second] for some in (folded, failed)]
        area = mannwhitneyu(*now).statistic / (len(now[0]) * len(now[1]))
        print(
            f"By {second:>2} s: flagged {(warnings_s <= second).mean():4.0%} of failures and "
            f"{(alarms_s <= second).mean():4.0%} of folds; AUROC {area:.2f} ({len(now[0])} left)"
        )

    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    calibration.draw(left, forecasts)
    seconds = np.arange(max(map(len, failed)))
    for label, flags_s in (("failed in the end", warnings_s), ("folded in the end", alarms_s)):
        right.step(seconds, (flags_s <= seconds[:, None]).mean(1), where="post", label=label)
    right.set(title=f"chance has fallen below {below}", xlabel="seconds", ylim=(0, 1))
    right.set_ylabel("share of attempts")
    right.legend()
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    typer.run(main)
