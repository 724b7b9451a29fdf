"""What a version of the policy was trained on, and what its workers need to know.

It is published in one piece with the weights. That is why no batch is lost or counted twice: a
batch has been used exactly if the latest ledger names it.
"""

from pathlib import Path
from typing import Literal, Self

from fold_core.config import Config
from fold_core.episode import Strategy
from fold_core.files import read_json, write_json
from fold_core.garments import GarmentType
from fold_core.knobs import Knobs
from fold_trainer.advantages import Rates
from fold_trainer.flywheel.bandit import Bandit
from fold_trainer.flywheel.settings import Settings

LEDGER_FILE = "ledger.json"


class Batch(Config):
    """The episodes of one strategy, from one version and one worker."""

    version: int
    strategy: Strategy
    tallies: dict[GarmentType, tuple[int, int]]  # folded, and attempts


class Ledger(Config):
    format_version: Literal[1] = 1
    version: int = 0  # only ever rises, even in a rollback
    iteration: int = 0
    rolled_back_to: int | None = None
    settings: Settings
    first_knobs: dict[GarmentType, Knobs]
    batches: dict[str, Batch] = {}
    bags: tuple[str, ...] = ()
    rates: Rates = Rates()
    bandit: Bandit
    mix: dict[str, float] = {}  # each kind of episode's part of a training batch

    @classmethod
    def of(cls, version: Path) -> Self:
        """It is read as JSON: it grows with the run, and YAML's parser is slow."""
        return cls.parse(read_json(version / LEDGER_FILE), version / LEDGER_FILE)

    def write(self, version: Path) -> None:
        write_json(version / LEDGER_FILE, self.model_dump(mode="json"))
