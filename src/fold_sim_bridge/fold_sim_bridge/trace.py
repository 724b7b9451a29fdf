"""The embedded simulator's state at every tick of one attempt, for rendering it again."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from fold_core.files import replacing
from fold_sim_bridge.scenery import Staging
from fold_sim_bridge.simulator import Snapshot

_PHYSICS_KEY = "physics_by_tick"


@dataclass(frozen=True)
class Trace:
    start: Snapshot
    physics: list[np.ndarray]  # a snapshot's `state["physics"]` for each tick

    def save(self, path: Path) -> None:
        arrays = self.start.state | {_PHYSICS_KEY: np.array(self.physics)}
        metadata = {"format_version": "1", "staging": self.start.staging.model_dump_json()}
        with replacing(path) as draft:
            safetensors.numpy.save_file(arrays, draft, metadata)

    @classmethod
    def load(cls, path: Path) -> Self:
        state = safetensors.numpy.load_file(path)
        physics = list(state.pop(_PHYSICS_KEY))
        with safetensors.safe_open(path, "np") as file:
            staging = Staging.parse(json.loads(file.metadata()["staging"]), path)
        return cls(Snapshot(staging, state), physics)
