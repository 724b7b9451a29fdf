"""Shows that cloth falls and can be lifted. A simulator can be set up so that it does neither."""

import numpy as np

from fold_core.arm import HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.garments import Garment
from fold_sim_bridge.simulator import Simulator
from fold_sim_bridge.teacher import Teacher

_FALL_S, _LIFT_S = 0.5, 12  # the teacher tries several pinches in that time
_LIES_BELOW_M, _LIFTED_BY_M = 0.08, 0.03


def self_check(simulator: Simulator, garment: Garment) -> None:
    simulator.reset(garment, 0, HOME_RAD)
    for _ in range(round(_FALL_S * simulator.ticks_a_second)):
        simulator.step(HOME_RAD)
    lying_m = simulator.garment_state().keypoints_m[:, 2]
    if abs(height_m := np.median(lying_m)) > _LIES_BELOW_M:
        raise _failure(f"the garment ended {height_m:+.2f} m from the table, and should lie on it")
    teacher = Teacher(simulator.joints_rad(), simulator.ticks_a_second)
    for _ in range(_LIFT_S * simulator.ticks_a_second):
        simulator.step(teacher.act(state := simulator.garment_state()))
        if state.pinching.any() and (state.keypoints_m[:, 2] - lying_m).max() > _LIFTED_BY_M:
            return
    raise _failure("the grippers could not lift the garment")


def _failure(why: str) -> FoldbotError:
    return FoldbotError(
        f"the simulator failed its self-check: {why}. No score from it would mean anything. If you "
        "know better, pass --no-self-check, or self_check:=false"
    )
