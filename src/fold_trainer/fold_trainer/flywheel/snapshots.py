"""Moments that a worker has saved to come back to."""

import json
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
import safetensors.numpy

from fold_core.episode import Strategy
from fold_core.files import replacing
from fold_core.garments import Garment
from fold_sim_bridge.scenery import Staging
from fold_sim_bridge.simulator import Snapshot

_MOST_OF_A_KIND = 2000
_COMMANDS = "commands_rad"


class Moment(StrEnum):
    SUCCESS = "success"
    SEMI_SUCCESS = "semi_success"
    FAILURE = "failure"


STARTS_FROM = {
    Strategy.SUCCESS_REPLAY: Moment.SUCCESS,
    Strategy.SEMI_SUCCESS_REPLAY: Moment.SEMI_SUCCESS,
    Strategy.HARD_MINING: Moment.FAILURE,
    Strategy.RESCUE: Moment.FAILURE,
}


@dataclass(frozen=True)
class Saved:
    moment: Moment
    snapshot: Snapshot
    commands_rad: np.ndarray  # (n, 12), to be played from there; none for a failure


class Snapshots:
    """Each is one file, known by its path inside the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, name: str, saved: Saved) -> None:
        notes = {"format_version": "1", "staging": saved.snapshot.staging.model_dump_json()}
        with replacing(self._folder / saved.moment / f"{name}.safetensors") as draft:
            arrays = saved.snapshot.state | {_COMMANDS: saved.commands_rad}
            safetensors.numpy.save_file(arrays, draft, notes)

    def garments(self, moment: Moment) -> dict[str, Garment]:
        """By key. Past a limit, the oldest are dropped: they are of a policy that is long gone."""
        paths = sorted((self._folder / moment).glob("*.safetensors"))
        for path in paths[:-_MOST_OF_A_KIND]:
            path.unlink()
        return {
            f"{moment}/{path.name}": _staging(path).garment for path in paths[-_MOST_OF_A_KIND:]
        }

    def load(self, key: str) -> Saved | None:
        if not (path := self._folder / key).exists():
            return None
        state = safetensors.numpy.load_file(path)
        commands_rad = state.pop(_COMMANDS)
        return Saved(Moment(path.parent.name), Snapshot(_staging(path), state), commands_rad)

    def remove(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)


def _staging(path: Path) -> Staging:
    with safetensors.safe_open(path, "np") as file:
        return Staging.parse(json.loads(file.metadata()["staging"]), path)
