"""Versions that are published without training: a store's first, new settings, and rollbacks."""

import shutil
import tempfile
from pathlib import Path

from fold_core.errors import FoldbotError
from fold_policy.card import CARD_FILE, Card
from fold_trainer.flywheel.bandit import Bandit
from fold_trainer.flywheel.ledger import Ledger
from fold_trainer.flywheel.settings import Settings
from fold_trainer.flywheel.store import Store
from fold_trainer.recipe import Adaptation


def latest_ledger(store: Store) -> Ledger:
    if (number := store.latest()) is None:
        raise FoldbotError(f"{store} is not a flywheel's store, or has no version yet")
    return Ledger.of(store.version(number))


def begin(store: Store, checkpoint: Path, settings: Settings) -> None:
    """Publish version 0: `checkpoint`, with the architecture changes of `recipe.adapt`."""
    knobs = Card.load(checkpoint / CARD_FILE).knobs
    ledger = Ledger(settings=settings, first_knobs=knobs, bandit=Bandit.fresh(settings.arms))
    if settings.recipe.adapt == Adaptation():
        _publish(store, checkpoint, ledger)
        return
    from fold_trainer.start import save_adapted_checkpoint  # a worker's own process needs no torch

    with tempfile.TemporaryDirectory() as adapted_directory:
        save_adapted_checkpoint(checkpoint, settings.recipe.adapt, Path(adapted_directory))
        _publish(store, Path(adapted_directory), ledger)


def announce(store: Store, settings: Settings) -> None:
    """Workers know only the latest version's settings, so changed ones get a version."""
    while (ledger := latest_ledger(store)).settings != settings:
        changes = {"version": ledger.version + 1, "settings": settings, "rolled_back_to": None}
        weights, state = store.version(ledger.version), store.state(ledger.version)
        _publish(store, weights, ledger.model_copy(update=changes), state)


def roll_back(store: Store, number: int) -> int:
    """Publish old weights as the newest version, keeping all data. Returns that version."""
    while True:  # until no trainer publishes in between
        ledger = latest_ledger(store)
        ledger = ledger.model_copy(update={"version": ledger.version + 1, "rolled_back_to": number})
        if _publish(store, store.version(number), ledger):
            return ledger.version


def _publish(store: Store, checkpoint: Path, ledger: Ledger, state: Path | None = None) -> bool:
    with tempfile.TemporaryDirectory() as private:
        (folder := Path(private, "version")).mkdir()  # the store keeps its permissions
        for pattern in ("*.json", "*.safetensors"):
            for path in checkpoint.glob(pattern):
                shutil.copyfile(path, folder / path.name)
        ledger.write(folder)
        return store.publish(ledger.version, folder, state)
