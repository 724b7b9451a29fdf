"""Fine-tunes the shipped policy for displaced cameras, with LoRA and in full, and scores both.

The two runs share their demonstrations, recipe and seed. Run it again to resume.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from fold_core.files import read_json, write_json
from fold_trainer.collect import collect
from fold_trainer.player import Match

CAMERA_KNOCK = 4.5
RECIPE = {
    "batch": 256,
    "micro_batch": 256,
    "optimiser": {"rate": 7e-4, "warm_up_steps": 30, "ema": 0.95},
    "compile": False,
    "resident_share": 0.05,
}


def run_foldbot(*arguments):
    subprocess.run([sys.executable, "-P", "-m", "fold_bringup", *map(str, arguments)], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--demonstrations", type=int, default=100)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    directory = arguments.output_directory
    workers = "--workers", arguments.workers

    settings = {"teacher_noise_rad": 0.07, "restyle_share": 0.75, "film_every": 5}
    match = Match.parse(settings | {"scenery": {"camera_knock": CAMERA_KNOCK}}, "benchmark")
    collect(match, arguments.demonstrations, 0, directory / "data", arguments.workers)

    checkpoints = {"before": "shipped"}
    for name, lora_rank in (("full", 0), ("lora", 16)):
        config = directory / f"{name}.yaml"
        write_json(config, RECIPE | {"steps": arguments.steps, "lora_rank": lora_rank})
        checkpoints[name] = directory / name
        options = "--preset", "medium", "--checkpoint", "shipped", "--config", config
        run_foldbot("train", directory / "data", *options, "--out", directory / name, *workers)

    result = {"camera_knock": CAMERA_KNOCK, "demonstrations": arguments.demonstrations}
    result["steps"] = arguments.steps
    for name, checkpoint in checkpoints.items():
        scores = directory / f"{name}_scores"
        scene = (
            "--split",
            "unseen",
            "--camera-knock",
            CAMERA_KNOCK,
            "--episodes",
            arguments.episodes,
        )
        policy = "--checkpoint", checkpoint, "--device", "cpu"
        run_foldbot("eval", *scene, *policy, "--out", scores, *workers)
        episodes = read_json(scores / "result.json")["episodes"]
        outcomes = "".join(str(int(episode["success"])) for episode in episodes)
        result[name] = {"folded": outcomes.count("1"), "outcomes_by_seed": outcomes}
    write_json(directory / "result.json", result)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
