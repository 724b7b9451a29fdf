"""`foldbot flywheel`: one role, or a worker and the trainer in turn, until the last iteration."""

import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from fold_core.files import sole_writer
from fold_trainer.flywheel.fleet import Fleet
from fold_trainer.flywheel.settings import Settings
from fold_trainer.flywheel.station import upload_bags
from fold_trainer.flywheel.store import FolderStore, Store
from fold_trainer.flywheel.versions import announce, latest_ledger
from fold_trainer.flywheel.worker import Worker
from fold_trainer.workers import Crew

_HUB = "hf://"


@dataclass(frozen=True)
class Site:
    """Where a role runs."""

    store: str  # a folder, or hf://owner/name
    folder: Path  # its own
    device: str = "auto"
    workers: int = 1
    ray_address: str | None = None

    def open_store(self) -> Store:
        if not self.store.startswith(_HUB):
            return FolderStore(Path(self.store))
        from fold_trainer.flywheel.hub_store import HubStore

        repo_id = self.store.removeprefix(_HUB)
        return HubStore(repo_id, self.folder / "mirror" / repo_id.replace("/", "--"))

    def fleet(self) -> Fleet:
        return Fleet(self.workers, self.device, self.ray_address)


def run_worker(site: Site) -> None:
    store = site.open_store()
    with sole_writer(site.folder / "worker"), closing(site.fleet()) as fleet:
        if store.latest() is None:
            print(f"Waiting for a trainer to publish a policy in {store}", flush=True)
        while store.latest() is None:
            time.sleep(store.poll_s)
        worker = Worker(store, site.folder / "worker", fleet, alone=False)
        while (ledger := latest_ledger(store)).iteration < ledger.settings.iterations:
            worker.play_batch()
        worker.flush()
    print(f"{store} has had its {ledger.iteration} iterations. To go on, give the trainer more")


def run_trainer(site: Site, settings: Settings, *, plays_too: bool) -> None:
    from fold_trainer.flywheel.coach import Coach  # a worker's own process needs no torch
    from fold_trainer.team import Team

    store, team = site.open_store(), Team(site.device)
    with (
        sole_writer(site.folder / "trainer") if team.leads else nullcontext(),
        sole_writer(site.folder / "worker") if team.leads and plays_too else nullcontext(),
        closing(site.fleet()) as fleet,
        closing(Crew(site.workers)) as crew,
    ):
        coach = Coach(store, settings, site.folder / "trainer", team, crew)
        team.agree(lambda: announce(store, settings))
        worker = (
            Worker(store, site.folder / "worker", fleet, alone=True)
            if plays_too and team.leads
            else None
        )

        if team.leads and not plays_too:
            print(f"Training whenever a worker or a station adds to {store}", flush=True)

        def gather() -> None:
            if worker is None:
                time.sleep(store.poll_s)
                return
            while not worker.play_batch():
                pass
            worker.flush()

        while team.agree(lambda: latest_ledger(store).iteration) < settings.iterations:
            if not coach.iterate():
                team.agree(gather)


def run_station(site: Site, bags: Path) -> None:
    store = site.open_store()
    print(f"Uploading the bags in {bags} to {store} as they are saved. Ctrl-C ends it.", flush=True)
    while True:
        for name in upload_bags(store, bags):
            print(f"Uploaded {name}", flush=True)
        time.sleep(store.poll_s)
