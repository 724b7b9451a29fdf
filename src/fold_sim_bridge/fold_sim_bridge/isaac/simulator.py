"""LeHome behind the `Simulator` interface.

A tick is one step of its physics. That is 1/90 s, though its data and policies are said to be at
30 Hz, and we keep to both. Frames are passed on as they come, with the arms at the top of the top
camera's: a checkpoint that wants that one turned does so itself.
"""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from fold_core import arm
from fold_core.errors import FoldbotError
from fold_core.garments import Garment
from fold_core.robot import CAMERAS, GRIPPERS
from fold_core.success import FoldRule, GarmentState
from fold_sim_bridge import fabrics
from fold_sim_bridge.isaac.installation import Installation
from fold_sim_bridge.isaac.link import Link
from fold_sim_bridge.looks import FLICKER_STEPS, Looks
from fold_sim_bridge.scenery import Scenery, Spread, Staging
from fold_sim_bridge.simulator import PLAIN, SimulatorFaultError, Snapshot, width_and_height

IMAGE_SIZE = 640, 480

_SETTLE_STEPS, _DROP_AGAIN_STEPS, _LIFT_M = 20, 30, 0.2
_PINCHED_WITHIN_M = 0.015
_TOP_MOUNT = np.array([-1, -1, 1])  # the top camera rides on the right base, which is turned round
_log = logging.getLogger(__name__)


class IsaacSimulator:
    rate_hz, ticks_a_second = 30, 90
    fovy_deg: tuple[float, ...] = (52.9, 41.4, 41.4)

    def __init__(self, image_size: str = "auto", *, official: bool = False) -> None:
        """If `official`, the challenge's own checker gives the verdict."""
        self.image_size = width_and_height(image_size, IMAGE_SIZE)
        self._installation, self._official = Installation.here(), official
        self._link: Link | None = None  # started by a reset, and again after a fault
        self._textures = tempfile.TemporaryDirectory(prefix="foldbot-")
        self._painted, self._missed = 0, {""}
        self._home_rad, self._sensed = arm.CHALLENGE_HOME_RAD, dict[str, Any]()

    def reset(
        self,
        garment: Garment,
        seed: int,
        pose_rad: np.ndarray | None = None,
        scenery: Scenery = PLAIN,
    ) -> None:
        self._load(Staging(garment=garment, seed=seed, scenery=scenery))
        self._settle(self._home_rad if pose_rad is None else pose_rad, _SETTLE_STEPS)
        # Our frame is the one in which the hands are where our kinematics puts them.
        tips_m = self._sensed["tips_m"] - arm.hand_poses(self.joints_rad())[0]
        self._origin_m = tips_m.mean(axis=0)

    def drop_again(self) -> None:
        state = self._call("snapshot")
        state["joints_rad"] = self._home_rad.reshape(2, -1)
        self._call("restore", **state | {"speeds_rad_s": 0 * state["speeds_rad_s"]})
        self._call("lift", height_m=_LIFT_M)
        self._settle(self._home_rad, _DROP_AGAIN_STEPS)

    def step(self, targets_rad: np.ndarray) -> None:
        self._steps += 1
        self._advance(targets_rad, self._official, flickers=self._steps % FLICKER_STEPS == 0)

    def joints_rad(self) -> np.ndarray:
        return np.array(self._sensed["joints_rad"], float)

    def render(self) -> list[np.ndarray]:
        assert self._link
        return list(self._link.frames.copy())

    def garment_state(self) -> GarmentState:
        sensed, is_shut = self._sensed, self.joints_rad()[GRIPPERS] < arm.JAW_GRIPS_RAD
        return GarmentState(
            FoldRule(self._staging.garment.type, sensed["thresholds_m"]),
            sensed["keypoints_m"] - self._origin_m,
            pinching=is_shut & (sensed["gaps_m"] < _PINCHED_WITHIN_M),
            verdict=sensed.get("verdict"),
        )

    def snapshot(self) -> Snapshot:
        ours = {"origin_m": self._origin_m, "steps": np.array([self._steps])}
        return Snapshot(self._staging, self._call("snapshot") | ours)

    def restore(self, snapshot: Snapshot) -> None:
        self._load(snapshot.staging)
        state = dict(snapshot.state)
        self._origin_m, self._steps = state.pop("origin_m"), state.pop("steps").item()
        self._sensed = self._call("restore", **state)

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._textures.cleanup()

    def _load(self, staging: Staging) -> None:
        garment, spread = staging.garment, staging.scenery.spread
        if not (self._link and self._link.is_open):
            self._link = Link(self._installation, garment.name, self.image_size)
        self._staging, self._steps, self._looks = staging, 0, Looks(staging)
        self._home_rad = staging.scenery.home_rad(arm.CHALLENGE_HOME_RAD)
        rng = np.random.default_rng(staging.seed)
        nudge = np.repeat([spread.garment_shift_m, spread.garment_turn_deg], 3) * rng.uniform(
            -1, 1, 6
        )
        nudge[2] = abs(nudge[2])
        bases = (spread.base_shift_m, spread.base_shift_m, np.radians(spread.base_yaw_deg))
        self._call(
            "reset",
            garment=garment.name,
            scale=1 + spread.garment_scale * rng.uniform(-1, 1),
            seed=staging.seed % 2**32,
            nudge=nudge,
            base_nudges=rng.uniform(-1, 1, (2, 3)) * bases,
        )
        if spread != Spread() or self._looks.moves:
            self._paint()

    def _paint(self) -> None:
        [variation], count = self._looks.variations, len(CAMERAS)
        shifts_m, turns, gains = np.zeros((count, 3)), [Rotation.identity()] * count, np.ones(count)
        for move in self._looks.moves:
            index, axes = CAMERAS.index(move.camera), _TOP_MOUNT if move.camera == "top" else 1
            shifts_m[index] += axes * move.shift_m
            turns[index] = Rotation.from_rotvec(axes * move.turn_deg, degrees=True) * turns[index]
            gains[index] *= move.focal_gain
        light_turn = Rotation.from_rotvec(variation.light_turn_deg, degrees=True)
        missed = self._call(
            "paint",
            shifts_m=shifts_m,
            turns_wxyz=Rotation.concatenate(turns).as_quat(scalar_first=True),
            focal_gains=gains,
            light_turn_wxyz=light_turn.as_quat(scalar_first=True),
            table_gain=variation.table_gain,
            gloss=variation.gloss,
            texture=self._texture(),
            arm_colour=() if variation.arm_colour is None else variation.arm_colour,
        )["missed"]
        if missed not in self._missed:
            self._missed.add(missed)
            _log.warning(f"Augmentation leaves alone what it cannot find in the scene: {missed}")

    def _texture(self) -> str:
        """The file of the garment's new texture, if it gets one."""
        if self._looks.fabric:
            pixels = fabrics.paint(self._looks.fabric)
        elif self._looks.is_remapped and (own := self._call("garment_texture")["path"]):
            pixels = np.array(Image.open(own).convert("RGB"))
        else:
            return ""
        Path(self._textures.name, f"{self._painted}.png").unlink(missing_ok=True)
        self._painted += 1  # the renderer remembers a texture by its name
        path = Path(self._textures.name, f"{self._painted}.png")
        Image.fromarray(self._looks.recoloured(pixels)).save(path, compress_level=1)
        return str(path)

    def _settle(self, pose_rad: np.ndarray, steps: int) -> None:
        for step in range(steps):
            self._advance(pose_rad, official=False, flickers=step == 0)

    def _advance(self, targets_rad: np.ndarray, official: bool, flickers: bool) -> None:
        flickers &= self._staging.scenery.spread != Spread()
        flicker = self._looks.flicker(self._steps)._asdict() if flickers else {}
        sensed = self._call("step", targets_rad=targets_rad, official=official, **flicker)
        if not np.isfinite([*sensed["gaps_m"], *sensed["joints_rad"]]).all():
            assert self._link
            self._link.close()  # PhysX does not recover from that
            raise SimulatorFaultError("Isaac's physics diverged")
        self._sensed = sensed

    def _call(self, name: str, **arguments: Any) -> dict[str, Any]:
        if not (self._link and self._link.is_open):
            raise SimulatorFaultError("Isaac is not running: reset it first")
        if "refusal" in (answer := self._link.call(name, **arguments)):
            raise FoldbotError(answer["refusal"])
        return answer
