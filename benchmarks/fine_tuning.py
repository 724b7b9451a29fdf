"""What the default fine-tune keeps and what it learns, on bags that show one garment type.

The bags are the teacher's `top_long` demonstrations with every camera moved by 6 cm and 6 degrees.
Retention is the score on all four types at `standard`. Learning is the score on the bags' task.
Run it again to resume. It exits with 1 if retention falls by more than 5 points.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

from fold_core.files import read_json, write_json
from fold_dagger.bag_episodes import write_episode
from fold_trainer.player import Match, play
from fold_trainer.runs import REHEARSAL_DIRECTORY, RUN_FILE, Run

GARMENT_TYPE = "top_long"
CAMERA_KNOCK = 6
FIRST_BAG_SEED = 30_000
MAX_RETENTION_DROP = 0.05


def run_foldbot(*arguments):
    subprocess.run([sys.executable, "-m", "fold_bringup", *map(str, arguments)], check=True)


def record_bags(pool_directory, bag_count):
    """Return `bag_count` bags of successful demonstrations, each named by its seed."""
    values = {"garment_type": GARMENT_TYPE, "teacher_noise_rad": 0.07, "film_every": 5}
    match = Match.parse(values | {"scenery": {"camera_knock": CAMERA_KNOCK}}, "benchmark")
    bags = []
    seeds = itertools.count(FIRST_BAG_SEED)
    while len(bags) < bag_count:
        seed = next(seeds)
        bag = pool_directory / str(seed)
        if not (bag / "metadata.yaml").exists():
            episode = play(match, seed, film=True)
            if not episode.outcome.success:
                continue
            shutil.rmtree(bag, ignore_errors=True)
            write_episode(episode, bag)
        bags.append(bag)
    return bags


def evaluate(checkpoint, output_directory, episode_count, *options):
    if not (output_directory / "result.json").exists():
        common = ["--checkpoint", checkpoint, "--episodes", episode_count]
        run_foldbot("eval", *common, "--out", output_directory, *options)
    result = read_json(output_directory / "result.json")
    scores = {key: result[key] for key in ("success_rate", "folded", "attempts", "interval_95")}
    by_type = {name: score["folded"] for name, score in result["by_type"].items()}
    return scores | {"folded_by_type": by_type}


def score_checkpoint(checkpoint, output_directory, arguments):
    scores = {"retention": evaluate(checkpoint, output_directory / "retention", arguments.episodes)}
    if arguments.task_episodes:
        task = ["--garment", GARMENT_TYPE, "--camera-knock", CAMERA_KNOCK]
        scores["task"] = evaluate(
            checkpoint, output_directory / "task", arguments.task_episodes, *task
        )
    return scores


def fine_tune(bag_count, arguments):
    """Return the run's directory. All runs share the first one's rehearsal, which is seeded."""
    directory = arguments.out / f"bags_{bag_count}"
    for bag in record_bags(arguments.out / "pool", bag_count):
        shutil.copytree(bag, directory / "bags" / bag.name, dirs_exist_ok=True)
    run_directory = directory / "run"
    rehearsal = arguments.out / f"bags_{arguments.bags[0]}" / "run" / REHEARSAL_DIRECTORY
    if rehearsal.exists() and not run_directory.exists():
        shutil.copytree(rehearsal, run_directory / REHEARSAL_DIRECTORY)
    options = ["--config", arguments.config] if arguments.config else []
    start = ["--checkpoint", arguments.checkpoint]
    run_foldbot("train", directory / "bags", *start, "--out", run_directory, *options)
    return run_directory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--checkpoint", default="shipped")
    parser.add_argument("--config", help="changes to the recipe, for a control")
    parser.add_argument("--bags", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--episodes", type=int, default=100, help="for retention")
    parser.add_argument("--task-episodes", type=int, default=24, help="for learning; may be 0")
    arguments = parser.parse_args()

    before = score_checkpoint(arguments.checkpoint, arguments.out / "before", arguments)
    after = {}
    for bag_count in arguments.bags:
        run_directory = fine_tune(bag_count, arguments)
        scores = score_checkpoint(run_directory, run_directory.parent, arguments)
        after[bag_count] = {"steps": Run.load(run_directory / RUN_FILE).step_count} | scores
        write_json(arguments.out / "result.json", {"before": before, "after_bags": after})
    worst_rate = min(scores["retention"]["success_rate"] for scores in after.values())
    drop = round(before["retention"]["success_rate"] - worst_rate, 9)
    print(f"Retention fell by at most {100 * drop:.0f} points. See {arguments.out / 'result.json'}")
    sys.exit(1 if drop > MAX_RETENTION_DROP else 0)


if __name__ == "__main__":
    main()
