"""Changes one part of the recipe at a time, and scores each change on the same seeds.

    ./foldbot run python benchmarks/ablate.py                    # every row
    ./foldbot run python benchmarks/ablate.py guidance_2 no_awr  # those, and their controls

Rows of knobs use the shipped policy. The others go on training a first policy, which
docs/results.md makes from its demonstrations. Finished work is kept.
"""

import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from matplotlib.figure import Figure

from fold_core.files import read_json, write_json
from fold_core.results import paired_gain

FIRST_TUNING_SEED = 500_000  # these results choose defaults, so they stay off the scoring seeds
FIXED = {
    "execute_steps": 5,
    "playback_stretch": 1,
    "anchor_steps": 6,
    "inpaint_until": 0.5,
    "guidance_scale": 1,
    "temperature": 0.3,
    "candidates": 1,
    "euler_steps": 4,
}
BANDIT = FIXED | {"anchor_steps": 3, "temperature": 0.7, "candidates": 2}  # where it settled
_ROLLOUTS, _FIRST_ROLLOUT_SEED, _STEPS = 400, 20_000, 600


class Training(NamedTuple):
    """The first policy goes on training, on the demonstrations and its own episodes."""

    advice: bool = False
    awr: bool = True
    conditioning: bool = True


class Row(NamedTuple):
    against: str | None
    knobs: dict[str, Any] = FIXED
    training: Training | None = None


ROWS = {
    "fixed": Row(None),
    "bandit": Row("fixed", BANDIT),
    **{f"guidance_{n}": Row("fixed", FIXED | {"guidance_scale": n}) for n in (2, 7)},
    "best_of_4": Row("fixed", FIXED | {"candidates": 4}),
    "random_of_4": Row("fixed", FIXED | {"candidates": 4, "pick_at_random": True}),
    **{f"anchors_{n}": Row("fixed", FIXED | {"anchor_steps": n}) for n in (0, 3, 12, 20)},
    **{f"execute_{n}": Row("fixed", FIXED | {"execute_steps": n}) for n in (2, 10)},
    "own_rollouts": Row(None, training=Training()),
    "no_awr": Row("own_rollouts", training=Training(awr=False)),
    "no_conditioning": Row("own_rollouts", training=Training(conditioning=False)),
    "with_corrections": Row("own_rollouts", training=Training(advice=True)),
}


def recipe(training: Training, demos: Path, played: Path) -> dict[str, Any]:
    """Each source is an equal part of a batch."""
    sources = [
        {"path": demos, "bucket": "demonstrations", "advised": True},
        {"path": played, "bucket": "rollouts"},
    ]
    sources += [{"path": played, "bucket": "corrections", "advised": True}] * training.advice
    return {
        "steps": _STEPS,
        "sources": [each | {"path": str(each["path"])} for each in sources],
        "buckets": {each["bucket"]: 1 for each in sources},
        "weighting": {"kind": "advantage", "resample": training.awr},
        "adapt": {"drop": [] if training.conditioning else ["advantage"]},
        "optimiser": {"rate": 1e-3, "warm_up_steps": 30},
    }


def foldbot(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "fold_bringup", *map(str, words)], check=True)


def trained(training: Training, demos: Path, first: Path, folder: Path) -> str:
    played, config = folder.parent / "rollouts", folder / "recipe.json"
    counts = ["--episodes", _ROLLOUTS, "--seed", _FIRST_ROLLOUT_SEED, "--film-every", 5]
    foldbot("collect", "--checkpoint", first, *counts, "--out", played)
    write_json(config, recipe(training, demos, played))
    foldbot("train", "--config", config, "--checkpoint", first, "--out", folder / "run")
    return str(folder / "run")


def outcomes(out: Path, name: str) -> list[bool]:
    return [each["success"] for each in read_json(out / name / "result.json")["episodes"]]


def draw(gains: dict[str, tuple[float, float, float]], path: Path) -> None:
    figure = Figure((7, 1 + 0.25 * len(gains)), layout="constrained")
    panel, (gain, low, high) = figure.subplots(), 100 * np.array([*gains.values()]).T
    labels = [f"{name} against {ROWS[name].against}" for name in gains]
    panel.axvline(0, color="grey", linestyle=":")
    panel.hlines(labels, low, high)
    panel.plot(gain, labels, "o")
    panel.invert_yaxis()
    panel.set_xlabel("points of success gained, with 95% intervals")
    figure.savefig(path, dpi=90)


def main(
    rows: Annotated[list[str] | None, typer.Argument()] = None,
    out: Path = Path("out/ablations"),
    episodes: int = 200,
    policy: str = "shipped",
    demos: Path = Path("data/demos"),
    first: Path = Path("runs/first"),
) -> None:
    if unknown := set(rows or ()) - ROWS.keys():
        sys.exit(f"there is no row '{min(unknown)}': use {', '.join(ROWS)}")
    wanted = {each for name in rows or ROWS for each in (name, ROWS[name].against)}
    lines, gains = [], {}
    for name, row in ((name, row) for name, row in ROWS.items() if name in wanted):
        folder, checkpoint, level = out / name, policy, "hard"
        if not (folder / "result.json").exists() or len(outcomes(out, name)) != episodes:
            if row.training:  # that policy has seen only `standard`, and still fails there
                checkpoint, level = trained(row.training, demos, first, folder), "standard"
            changes = [f"--set={knob}={value}" for knob, value in row.knobs.items()]
            seeds = ["--level", level, "--seed", FIRST_TUNING_SEED, "--episodes", episodes]
            foldbot("eval", "--checkpoint", checkpoint, *changes, *seeds, "--out", folder)
        lines.append(f"{name:<18}{sum(outcomes(out, name)):>4} of {episodes}")
        if row.against:
            gains[name] = paired_gain(outcomes(out, name), outcomes(out, row.against))
            gain, low, high = gains[name]
            lines[-1] += f"  {gain:+6.1%} ({low:+.0%} to {high:+.0%}) against {row.against}"
    print(*lines, sep="\n")
    if gains:
        draw(gains, out / "ablations.png")


if __name__ == "__main__":
    typer.run(main)
