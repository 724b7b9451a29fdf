"""Draws the success of each garment type, from the result.json in each of some folders.

./foldbot run python benchmarks/scores.py scores.png out/unseen out/hard
"""

from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure

from fold_core.files import read_json


def main(picture: Path, folders: list[Path]) -> None:
    figure = Figure((9, 3.4), layout="constrained")
    panel, width = figure.subplots(), 0.8 / len(folders)
    for index, folder in enumerate(folders):
        result = read_json(folder / "result.json")
        scores = result["by_type"] | {"all": result}
        rate, low, high = np.transpose(
            [(each["success_rate"], *each["interval_95"]) for each in scores.values()]
        )
        places = np.arange(len(scores)) + width * (index - (len(folders) - 1) / 2)
        errors = abs(np.array([low, high]) - rate)
        panel.bar(places, rate, width, yerr=errors, label=f"{folder.name} ({result['attempts']})")
    panel.set_xticks(range(len(scores)), scores)
    panel.set(ylabel="share folded, with 95% intervals", ylim=(0, 1))
    figure.legend(loc="outside right upper")
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    typer.run(main)
