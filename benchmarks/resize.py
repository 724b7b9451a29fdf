"""The paper's resize test: 640x480 frames go to the network directly, or by way of 320x240.

A policy that has overfitted to one resizing filter scores differently on the two paths.
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import cv2
import typer

from fold_core.episode import Notes
from fold_core.files import write_json
from fold_core.garments import Split, garment_for_seed
from fold_core.planning import Plan, Request
from fold_core.results import FIRST_TEST_SEED, summarise
from fold_core.robot import Observation
from fold_policy import sources
from fold_policy.execution import ChunkExecutor
from fold_sim_bridge.backend import Backend
from fold_trainer.drivers import PolicyDriver
from fold_trainer.rollout import play_together, roll_out


def halve_frames(request: Request) -> Request:
    frames = [cv2.resize(frame, (320, 240)) for frame in request.observation.images]
    return replace(request, observation=Observation(frames, request.observation.joints_rad))


def score_path(
    path: Literal["direct", "halved"], out: Path, episodes: int = 40, checkpoint: str = "shipped"
) -> None:
    policy = sources.load(sources.resolve(checkpoint, to_run=True), ["compiled=false"], "cpu")
    simulator = Backend(image_size="640x480").open()

    def plan_many(requests: list[Request]) -> list[Plan]:
        return [policy.plan(halve_frames(r) if path == "halved" else r) for r in requests]

    entries = []
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + episodes):
        simulator.reset(garment_for_seed(seed, Split.UNSEEN), seed)
        executor = ChunkExecutor(policy.card.knobs, policy.card.rate_hz, simulator.rate_hz, seed)
        game = roll_out(simulator, PolicyDriver(executor), Notes(), film=False)
        [episode] = play_together([game], plan_many)
        entries.append(episode.outcome.model_dump(mode="json"))
    result = summarise(entries)
    write_json(out / "result.json", {"path": path} | result)
    print(f"{path}: {result['folded']} of {episodes} folded")


if __name__ == "__main__":
    typer.run(score_path)
