"""The learner: trains on the replay buffer, and plans for the actors while the GPU is busy."""

import itertools
import json
import math
import multiprocessing
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from pathlib import Path

import torch
from torch import Tensor

from fold_core.errors import FoldbotError
from fold_core.files import sole_writer, write_json
from fold_core.units import Units
from fold_policy import checkpoint
from fold_policy.card import CARD_FILE
from fold_trainer.distill.actor import ActorContext, run_actor
from fold_trainer.distill.renderer import Renderer
from fold_trainer.distill.replay import Replay
from fold_trainer.distill.server import PlanServer
from fold_trainer.distill.settings import Settings
from fold_trainer.learner import Learner, choose_trained
from fold_trainer.losses import Batch, loss_terms, total_loss
from fold_trainer.recipe import Adaptation, Recipe
from fold_trainer.start import Start, adapt_network

_SCHEDULE_STEPS = 10_000  # the learning-rate schedule's resolution
_REFRESH_STEPS = 50  # between copies of the averaged weights to the actors' policy
_REPORT_PERIOD_S = 20
_SIMULATOR_HZ = 30


def distill(
    source: Path, settings: Settings, output_directory: Path, device_name: str, worker_count: int
) -> None:
    """Fine-tune the checkpoint `source`, and write `output_directory/checkpoint` as it goes."""
    if (output_directory / "checkpoint" / CARD_FILE).exists():
        raise FoldbotError(
            f"{output_directory} already holds a checkpoint. To continue from it, give it as "
            "--checkpoint, with another --out"
        )
    device = checkpoint.pick_device(device_name)
    with sole_writer(output_directory), tempfile.TemporaryDirectory() as spool_directory:
        write_json(output_directory / "settings.json", settings.model_dump(mode="json"))
        run = _Run(source, settings, Path(spool_directory), device)
        actor_count = math.ceil(worker_count * settings.actors_per_worker)
        with _start_actors(run.context, actor_count) as connections:
            run.train(connections, output_directory)


@contextmanager
def _start_actors(context: ActorContext, count: int) -> Iterator[list[Connection]]:
    spawn = multiprocessing.get_context("spawn")
    os.environ["OMP_NUM_THREADS"] = "1"  # for the actors' numpy
    connections, processes = [], []
    try:
        for index in range(count):
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=run_actor, args=(context, index, theirs), daemon=True)
            process.start()
            theirs.close()  # so that `ours` reads EOF if the actor dies
            connections.append(ours)
            processes.append(process)
        yield connections
    finally:
        for process in processes:
            process.kill()
            process.join()


class _Run:
    def __init__(
        self, source: Path, settings: Settings, spool_directory: Path, device: torch.device
    ) -> None:
        start = Start.of_checkpoint(source)
        assert start.card
        assert start.statistics
        if (start.card.units, start.card.rate_hz) != (Units.RADIANS, _SIMULATOR_HZ):
            raise FoldbotError(
                f"distill needs a checkpoint in radians at {_SIMULATOR_HZ} Hz, but {source} is in "
                f"{start.card.units} at {start.card.rate_hz} Hz"
            )
        torch.manual_seed(settings.seed)
        adaptation = Adaptation(max_committed_steps=settings.max_committed_steps)
        network = adapt_network(start.network, adaptation).to(device)
        card = start.card.model_copy(
            update={"architecture": network.architecture, "precision": "auto"}
        )
        recipe = Recipe(
            architecture=network.architecture,
            freeze_vision=False,
            steps=_SCHEDULE_STEPS,
            optimiser=settings.optimiser,
            losses=settings.losses,
        )
        choose_trained(network, recipe)
        is_policy_ready = multiprocessing.get_context("spawn").Event()
        self.context = ActorContext(
            settings, card, start.statistics, spool_directory, is_policy_ready
        )
        self._device, self._learner = device, Learner(network, recipe)
        self._loss_weights = settings.losses.model_dump()
        self._is_bfloat16 = checkpoint.has_native_bfloat16(device)
        self._compute_loss = torch.compile(
            self._compute_eager_loss, mode="reduce-overhead", disable=not settings.compile
        )
        self._seconds = defaultdict[str, float](float)  # of the host's time, by phase

    def train(self, connections: list[Connection], output_directory: Path) -> None:
        context, learner = self.context, self._learner
        settings = context.settings
        renderer = Renderer(context.card.architecture.vision.image, self._device)
        replay = Replay(settings, context.statistics, renderer, self._device)
        server = PlanServer(context.card, context.statistics, replay, connections)
        while not replay.has_every_garment_type:
            if wait(connections, timeout=0.2):  # no actor sends before the policy is ready
                raise FoldbotError("an actor process ended; its error is above")
            replay.load_episodes(context.spool_directory)
        print("Compiling the training step, while the teacher plays", flush=True)
        self._backpropagate(replay.sample_batch())
        learner.network.zero_grad()
        context.is_policy_ready.set()
        # Plans are computed on their own stream, beside the backward pass.
        plan_stream = torch.cuda.Stream(priority=-1) if self._device.type == "cuda" else None
        started_s = reported_s = time.monotonic()
        for step in itertools.count():
            progress = (time.monotonic() - started_s) / (60 * settings.minutes)
            with self._measure("load"):
                replay.load_episodes(context.spool_directory)
                if step % _REFRESH_STEPS == 0:
                    server.load_weights(learner.averaged())
                if plan_stream:
                    plan_stream.wait_stream(torch.cuda.current_stream())
            with self._measure("launch"):
                losses = self._backpropagate(replay.sample_batch())
            with self._measure("plan"), torch.cuda.stream(plan_stream):
                server.serve(wild_chance=progress / max(settings.wild_ramp_share, 1e-9))
            with self._measure("update"):
                learner.step = min(int(progress * _SCHEDULE_STEPS), _SCHEDULE_STEPS - 1)
                learner.update()
            if progress >= 1 or time.monotonic() - reported_s > _REPORT_PERIOD_S:
                reported_s = time.monotonic()
                self._report(step + 1, reported_s - started_s, losses, replay, output_directory)
            if progress >= 1:
                return

    def _backpropagate(self, batch: Batch) -> dict[str, Tensor]:
        torch.compiler.cudagraph_mark_step_begin()
        loss, terms = self._compute_loss(batch)
        loss.backward()
        return terms

    def _compute_eager_loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._is_bfloat16):
            terms = loss_terms(self._learner.network, batch)
        means = {name: term.mean.detach() for name, term in terms.items()}
        return total_loss(terms, self._loss_weights), means

    @contextmanager
    def _measure(self, phase: str) -> Iterator[None]:
        started_s = time.monotonic()
        yield
        self._seconds[phase] += time.monotonic() - started_s

    def _report(
        self,
        step_count: int,
        elapsed_s: float,
        losses: dict[str, Tensor],
        replay: Replay,
        output_directory: Path,
    ) -> None:
        """Save the checkpoint, and log the episodes and the time since the last report."""
        card, statistics = self.context.card, self.context.statistics
        weights = {name: weight.cpu() for name, weight in self._learner.averaged().items()}
        checkpoint.save(output_directory / "checkpoint", card, weights, statistics)
        counts = sorted(replay.episode_counts.items())
        record = {
            "seconds": round(elapsed_s),
            "steps": step_count,
            "loss": {k: round(float(losses[k]), 4) for k in ("action", "geometry") if k in losses},
            "folded_of": {group: [replay.success_counts[group], count] for group, count in counts},
            "host_seconds": {phase: round(seconds, 1) for phase, seconds in self._seconds.items()},
        }
        for counter in (replay.episode_counts, replay.success_counts, self._seconds):
            counter.clear()
        with (output_directory / "log.jsonl").open("a") as log:
            print(json.dumps(record), file=log)
        print(json.dumps(record), flush=True)
