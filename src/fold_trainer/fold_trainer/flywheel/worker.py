"""The worker: plays batches with the latest policy, and puts them in the store.

A batch's plan is written before its first episode, each episode as it ends, and the whole is moved
to the outbox in one step. So a kill costs only the episodes that were being played.
"""

import shutil
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np

from fold_core.config import Config
from fold_core.episode import Strategy
from fold_core.files import write_json
from fold_trainer.dataset import INFO_FILE, Dataset
from fold_trainer.dataset_writer import DatasetWriter
from fold_trainer.flywheel.fleet import Fleet
from fold_trainer.flywheel.jobs import Job, choose_jobs
from fold_trainer.flywheel.ledger import Ledger
from fold_trainer.flywheel.snapshots import STARTS_FROM, Snapshots
from fold_trainer.flywheel.store import Store
from fold_trainer.workers import progress_bar


class Progress(Config):
    format_version: Literal[1] = 1
    batches: int = 0  # planned so far
    stream: int  # sets this worker's seeds apart from every other's


class Plan(Config):
    name: str
    number: int
    version: int
    strategy: Strategy
    jobs: list[Job]


class Worker:
    def __init__(self, store: Store, folder: Path, fleet: Fleet, *, alone: bool) -> None:
        """A worker that is `alone` takes its seeds from the recipe, so that a run repeats."""
        self._store, self._fleet, self._snapshots = store, fleet, Snapshots(folder / "snapshots")
        self._playing, self._outbox = folder / "playing", folder / "outbox"
        self._progress = folder / "progress.json"
        if not self._progress.exists():
            write_json(
                self._progress, Progress(stream=0 if alone else uuid.uuid4().int >> 96).model_dump()
            )
        self._courier = ThreadPoolExecutor(1)
        self._sending: Future[None] = self._courier.submit(self._send)

    def play_batch(self) -> bool:
        """Returns whether that was the last of a round."""
        if not (self._playing / "plan.json").exists():
            write_json(self._playing / "plan.json", self._plan().model_dump(mode="json"))
        plan, progress = Plan.load(self._playing / "plan.json"), Progress.load(self._progress)
        write_json(self._progress, progress.model_dump() | {"batches": plan.number + 1})
        ledger = Ledger.of(version := self._store.version(plan.version))
        self._play(plan, version, ledger)
        self._outbox.mkdir(exist_ok=True)
        self._playing.rename(self._outbox / plan.name)
        if self._sending.done():
            self._sending.result()
            self._sending = self._courier.submit(self._send)
        return plan.strategy is list(ledger.settings.round.wanted)[-1]

    def flush(self) -> None:
        """Wait until the store has everything."""
        self._sending.result()
        self._send()

    def _plan(self) -> Plan:
        number, progress = self._store.latest() or 0, Progress.load(self._progress)
        ledger = Ledger.of(self._store.version(number))
        strategies = list(ledger.settings.round.wanted)
        strategy = strategies[progress.batches % len(strategies)]
        rng = np.random.default_rng(
            [ledger.settings.recipe.seed, progress.stream, progress.batches, number]
        )
        return Plan(
            name=f"{number:06d}_{progress.batches:06d}_{strategy}_{uuid.uuid4().hex[:8]}",
            number=progress.batches,
            version=number,
            strategy=strategy,
            jobs=choose_jobs(strategy, ledger, self._snapshots, rng),
        )

    def _play(self, plan: Plan, version: Path, ledger: Ledger) -> None:
        root, snapshots = self._playing / "episodes", self._snapshots
        dataset = DatasetWriter(root, {"version": plan.version, "strategy": plan.strategy})
        done = {episode.notes.job for episode in Dataset(root)} if len(dataset) else set()
        wanted = {STARTS_FROM.get(strategy) for strategy in ledger.settings.round.wanted}
        tasks = [
            (job, saved)
            for job in plan.jobs
            if job.index not in done
            and (
                (saved := snapshots.load(job.snapshot) if job.snapshot else None)
                or not job.snapshot
            )
        ]
        title, folded = f"Version {plan.version}, {plan.strategy}", 0
        with progress_bar(title, len(done) + len(tasks), len(done)) as advance:
            for played in self._fleet.play(tasks, version, ledger) if tasks else ():
                for index, saved in enumerate(played.saved):
                    if saved.moment in wanted:
                        snapshots.add(f"{plan.name}_{played.job.index}_{index}", saved)
                if played.encoded:
                    dataset.append(played.encoded)
                    done.add(played.job.index)
                    folded += bool(played.encoded.episode.outcome.success)
                advance(f"{folded} folded")
        for job in plan.jobs:  # a failure that the policy could not solve is worth another try
            if job.snapshot and (job.index in done or job.strategy is not Strategy.HARD_MINING):
                snapshots.remove(job.snapshot)

    def _send(self) -> None:
        while sealed := sorted(self._outbox.glob("*")):
            datasets = {each.name: each / "episodes" for each in sealed}
            self._store.put(
                "episodes", {k: v for k, v in datasets.items() if (v / INFO_FILE).exists()}
            )
            for each in sealed:
                shutil.rmtree(each)
