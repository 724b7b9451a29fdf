"""What an executor asks of a policy, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fold_core.garments import GarmentType
from fold_core.knobs import Knobs
from fold_core.robot import Observation


@dataclass(frozen=True)
class Request:
    """Everything a chunk depends on: equal requests get equal plans."""

    observation: Observation
    garment_type: GarmentType  # the executor's belief, never the truth
    anchors_rad: np.ndarray  # (n, 12) targets that the chunk should begin with; n may be 0
    knobs: Knobs
    seed: int
    committed_steps: int = 0  # leading anchors that will have been sent when the plan arrives


@dataclass(frozen=True)
class Prediction:
    """The policy's reading of the scene. A head that was never trained gives NaN."""

    garment_type: GarmentType
    success: float  # the chance that this attempt ends folded
    completion: float  # the share of the attempt that is done


@dataclass(frozen=True)
class Plan:
    chunk_rad: np.ndarray  # (HORIZON, 12) absolute targets, at the policy's rate
    prediction: Prediction


type Planner = Callable[[Request], Plan]
