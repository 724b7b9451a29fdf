"""The embedded simulator: drops a garment, steps the physics and pinches cloth."""

import mujoco
import numpy as np

from fold_core import arm
from fold_core.errors import FoldbotError
from fold_core.garments import Garment
from fold_core.robot import GRIPPERS, SIDES
from fold_core.success import FoldRule, GarmentState
from fold_sim_bridge.embedded.arms import WRIST_FOVY_DEG
from fold_sim_bridge.embedded.cameras import Cameras
from fold_sim_bridge.embedded.chances import Chances
from fold_sim_bridge.embedded.cuts import cut_out
from fold_sim_bridge.embedded.painter import Painter
from fold_sim_bridge.embedded.scene import PHYSICS_HZ, TOP_FOVY_DEG, build_model
from fold_sim_bridge.scenery import Scenery, Staging, WildPart
from fold_sim_bridge.simulator import PLAIN, SimulatorFaultError, Snapshot, width_and_height

PINCH_RADIUS_M = 0.012
IMAGE_SIZE = 256, 192  # of every camera, for collection, evaluation and the graph alike

_SETTLE_S, _LIFT_M = 1, 0.2
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
# Vertices are 3 cm apart, so a pinch is tested against points spread over each triangle.
_BARYCENTRIC = np.array([(a, b, 5 - a - b) for a in range(6) for b in range(6 - a)]) / 5


class EmbeddedSimulator:
    fovy_deg: tuple[float, ...] = (TOP_FOVY_DEG, WRIST_FOVY_DEG, WRIST_FOVY_DEG)

    def __init__(self, rate_hz: int = 30, image_size: str = "auto") -> None:
        if rate_hz <= 0 or PHYSICS_HZ % rate_hz:
            raise FoldbotError(f"the simulator cannot tick at {rate_hz} Hz: use 30 or 20")
        self.rate_hz = self.ticks_a_second = rate_hz
        self.image_size = width_and_height(image_size, IMAGE_SIZE)
        self._cameras: Cameras | None = None  # opened on first use: physics needs no OpenGL

    def reset(
        self,
        garment: Garment,
        seed: int,
        pose_rad: np.ndarray | None = None,
        scenery: Scenery = PLAIN,
    ) -> None:
        """Drop the garment, tilted, from 20 cm, and let it settle while the arms wait."""
        self._load(Staging(garment=garment, seed=seed, scenery=scenery))
        placed_m = self._chances.drop_turn.apply(self._flat_m) + self._chances.drop_m
        self._cloth_m[:] = placed_m - self._flat_m
        self._settle(scenery.home_rad(arm.HOME_RAD) if pose_rad is None else pose_rad)
        self._paint(self.data.flexvert_xpos.copy())

    def drop_again(self) -> None:
        self._cloth_m[:, 2] += _LIFT_M
        self.data.qvel[:], self.data.eq_active[:], self._jaws_shut[:] = 0, False, False
        self._settle(self._chances.staging.scenery.home_rad(arm.HOME_RAD))

    def step(self, targets_rad: np.ndarray) -> None:
        chances, time_s = self._chances, self._steps / self.rate_hz
        true_targets_rad = targets_rad + chances.joint_zeros_rad
        self.data.ctrl[:] = chances.apply_backlash(true_targets_rad, self.data.ctrl)
        for side, jaw_rad in enumerate(self.data.qpos[self._joints][GRIPPERS]):
            if self._jaws_shut[side] and jaw_rad > arm.JAW_RELEASES_RAD:
                self._jaws_shut[side] = False
            elif not self._jaws_shut[side] and jaw_rad < arm.JAW_GRIPS_RAD:
                self._jaws_shut[side] = True
                self._pinch(side)
                self._slips_s[side] = time_s + chances.slips_after_s(self._pinches)
                self._pinches += 1
            if not self._jaws_shut[side] or time_s > self._slips_s[side]:
                self.data.eq_active[self._pins[side]] = False
        self._steps += 1
        self._cloth_m += chances.dragged_m(self._steps / self.rate_hz) - chances.dragged_m(time_s)
        self._advance(PHYSICS_HZ // self.rate_hz)

    def joints_rad(self) -> np.ndarray:
        return self.data.qpos[self._joints] - self._chances.joint_zeros_rad

    def render(self, *, garment: bool = True) -> list[np.ndarray]:
        self._cameras = self._cameras or Cameras(*self.image_size)
        repainted = self._painter.flicker(self._steps)
        self._update_poses()
        frames = self._cameras.render(self.model, self.data, garment=garment, repainted=repainted)
        rng = WildPart.SENSOR.make_rng(self._chances.staging.seed, 0, 1 + self._steps)
        for index, sensor in enumerate(self._painter.sensors):
            frames[index] = sensor.degrade_frame(frames[index], self._steps / self.rate_hz, rng)
        return frames

    def garment_state(self) -> GarmentState:
        pinching = self.data.eq_active[self._pins].any(axis=1)
        keypoints_m = self.data.flexvert_xpos[self._cut.keypoints]
        return GarmentState(self._rule, keypoints_m, pinching, self._chances.joint_zeros_rad)

    def snapshot(self) -> Snapshot:
        physics = np.empty(mujoco.mj_stateSize(self.model, _STATE))
        mujoco.mj_getState(self.model, self.data, physics, _STATE)
        state = {
            "physics": physics,
            "pin_anchors": self.model.eq_data.copy(),  # these live in the model
            "jaws_shut": self._jaws_shut.copy(),
            "slips_s": self._slips_s.copy(),
            "counts": np.array([self._steps, self._pinches]),
            "landed_cloth_m": self._landed_cloth_m,
        }
        return Snapshot(self._chances.staging, state)

    def restore(self, snapshot: Snapshot) -> None:
        self._load(snapshot.staging)
        state = snapshot.state
        self.model.eq_data[:], self._jaws_shut[:] = state["pin_anchors"], state["jaws_shut"]
        self._slips_s[:], (self._steps, self._pinches) = state["slips_s"], state["counts"].tolist()
        self.set_physics(state["physics"])
        # Older snapshots lack the key, and have no objects to place.
        self._paint(state.get("landed_cloth_m", self._flat_m))

    def set_physics(self, physics: np.ndarray) -> None:
        """Take a snapshot's `state["physics"]`, which is enough to render it."""
        mujoco.mj_setState(self.model, self.data, physics, _STATE)
        self._update_poses()

    def close(self) -> None:
        if self._cameras:
            self._cameras.close()
            self._cameras = None

    def _load(self, staging: Staging) -> None:
        self._chances = chances = Chances.drawn(staging)
        self._cut = cut_out(chances.garment)
        self._flat_m = np.pad(self._cut.points_m, ((0, 0), (0, 1)))
        self._rule = FoldRule.for_garment(chances.garment, self._flat_m[self._cut.keypoints])
        self.model = build_model(chances, self._cut)
        self.data = mujoco.MjData(self.model)
        self._cloth_m = self.data.qpos[: self._flat_m.size].reshape(-1, 3)  # a view
        self._joints = self.model.jnt_qposadr[self.model.actuator_trnid[:, 0]]
        self._pins = np.arange(self.model.neq).reshape(len(SIDES), -1)
        self._jaws_shut, self._slips_s = np.zeros(len(SIDES), bool), np.full(len(SIDES), np.inf)
        self._steps = self._pinches = 0

    def _paint(self, landed_cloth_m: np.ndarray) -> None:
        self._landed_cloth_m = landed_cloth_m
        self._painter = Painter(self.model, self._cut, self._chances.staging, landed_cloth_m)

    def _settle(self, pose_rad: np.ndarray) -> None:
        self.data.qpos[self._joints] = self.data.ctrl[:] = pose_rad + self._chances.joint_zeros_rad
        self._advance(_SETTLE_S * PHYSICS_HZ)

    def _advance(self, physics_steps: int) -> None:
        mujoco.mj_step(self.model, self.data, physics_steps)
        if self.data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:  # MuJoCo has reset itself
            raise SimulatorFaultError("the cloth simulation diverged")
        self._update_poses()

    def _update_poses(self) -> None:
        """mj_step leaves derived poses one step old; a restored state would not match them."""
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_flex):
            stage(self.model, self.data)

    def _pinch(self, side: int) -> None:
        """Pin, where it is, the nearest vertex of each patch of cloth between the fingertips."""
        palm = self.data.body(f"{SIDES[side]}_palm")
        local_m = (self.data.flexvert_xpos - palm.xpos) @ palm.xmat.reshape(3, 3)
        samples_m = _BARYCENTRIC @ local_m[self._cut.triangles]
        between = np.linalg.norm(samples_m - arm.PINCH_POINT_M, axis=-1) < PINCH_RADIUS_M
        caught = np.unique(self._cut.triangles[:, _BARYCENTRIC.argmax(axis=1)][between])
        pins = self._pins[side, caught]
        self.model.eq_data[pins, :3] = local_m[caught]
        self.model.eq_data[pins, 3:6] = 0
        self.data.eq_active[pins] = True
