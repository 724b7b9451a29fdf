"""Gives a MuJoCo model an episode's looks."""

import cv2
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from fold_core.description import PRINTED
from fold_core.robot import CAMERAS
from fold_sim_bridge import fabrics
from fold_sim_bridge.clutter import sample_clutter
from fold_sim_bridge.embedded.cuts import Cut
from fold_sim_bridge.embedded.scene import CLUTTER_GEOMS
from fold_sim_bridge.looks import FLICKER_STEPS, CameraMove, Looks, Variation
from fold_sim_bridge.scenery import Staging, WildPart
from fold_sim_bridge.sensor import Sensor
from fold_sim_bridge.table_textures import sample_table_texture

_PAINTED = (
    "cam_pos",
    "cam_quat",
    "cam_fovy",
    "geom_pos",
    "geom_rgba",
    "mat_specular",
    "light_dir",
    "light_diffuse",
)
_TABLE_PERIODS_M = 0.35, 0.8  # the range of the distance after which the texture repeats
_LIGHT_DISTANCE_M = 1.0


def get_texture(model: mujoco.MjModel, name: str) -> np.ndarray:
    """Return a writable (height, width, 3) uint8 view."""
    texture = model.texture(name)
    shape = texture.height[0], texture.width[0], 3
    return model.tex_data[texture.adr[0] :][: np.prod(shape)].reshape(shape)


class Painter:
    def __init__(
        self, model: mujoco.MjModel, cut: Cut, staging: Staging, landed_cloth_m: np.ndarray
    ) -> None:
        """Objects are placed clear of `landed_cloth_m`, (vertices, 3)."""
        self._model, self._cut, self._staging = model, cut, staging
        self._landed_cloth_m = landed_cloth_m
        self.sensors: list[Sensor] = []  # one for each camera, or none
        arrays = [*(getattr(model, name) for name in _PAINTED), model.vis.headlight.ambient]
        self._bare = [(array, array.copy()) for array in arrays]
        self._paint(0)
        self._shown = -1

    def flicker(self, step: int) -> bool:
        """Apply what changes during an episode. Returns whether the texture did."""
        spread = self._staging.scenery.spread
        if step // FLICKER_STEPS == self._shown:
            return False
        if spread.redrawn:
            self._paint(step)
        self._shown, flicker = step // FLICKER_STEPS, self._looks.flicker(step)
        self._model.light_diffuse[:] = self._light * flicker.light_gain
        if spread.garment_tint:
            shades = np.outer(np.arange(256), flicker.tint_gain) + flicker.tint_offset
            table = shades.clip(0, 255).astype(np.uint8)[:, None]
            get_texture(self._model, "fabric")[:] = cv2.LUT(self._texture, table)
        return spread.garment_tint or spread.redrawn

    def _paint(self, step: int) -> None:
        model, cut = self._model, self._cut
        for array, bare in self._bare:
            array[:] = bare
        self._looks = looks = Looks(self._staging, step)
        for move in looks.moves:
            self._move(move)
        for variation in looks.variations:
            self._vary(variation)
        model.light_diffuse *= float(looks.light_gain)
        model.vis.headlight.ambient *= float(looks.ambient_gain)
        fabric = looks.fabric or self._staging.garment.fabric
        self._texture = looks.recoloured(fabrics.paint(fabric, cut.bands_m, cut.seams_m))
        get_texture(model, "fabric")[:] = self._texture
        self._light = model.light_diffuse.copy()
        self._paint_wild_parts(looks)

    def _paint_wild_parts(self, looks: Looks) -> None:
        model, scenery = self._model, self._staging.scenery
        if scenery.has_part(WildPart.TABLE):
            rng = looks.make_rng(WildPart.TABLE)
            get_texture(model, "table")[:] = sample_table_texture(scenery.split, rng)
            model.material("table").texrepeat[:] = 2 / rng.uniform(*_TABLE_PERIODS_M)
        if scenery.has_part(WildPart.SHADOWS):  # the shadow map is rendered from this position
            model.light_pos[:] = -_LIGHT_DISTANCE_M * model.light_dir
        if scenery.has_part(WildPart.OBJECTS):
            self._place_objects(looks.make_rng(WildPart.OBJECTS))
        if scenery.has_part(WildPart.SENSOR):
            rng = looks.make_rng(WildPart.SENSOR)
            self.sensors = [Sensor.sample(rng) for _ in CAMERAS]

    def _place_objects(self, rng: np.random.Generator) -> None:
        """Unused geoms stay under the table."""
        objects = sample_clutter(self._staging.scenery.split, self._landed_cloth_m, rng)
        for placed, names in zip(objects, CLUTTER_GEOMS, strict=False):
            yaw = Rotation.from_euler("z", placed.yaw_rad)
            for part, colour, name in zip(placed.parts, placed.colours, names, strict=False):
                geom = self._model.geom(name)
                x_m, y_m, z_m = part.half_sizes_m
                geom.type[:] = int(getattr(mujoco.mjtGeom, f"mjGEOM_{part.shape.upper()}"))
                geom.size[:] = (x_m, z_m, 0) if part.shape == "cylinder" else (x_m, y_m, z_m)
                geom.pos[:] = yaw.apply((part.offset_m, 0, part.bottom_m + z_m))
                geom.pos[:2] += placed.position_m
                geom.quat[:] = yaw.as_quat(scalar_first=True)
                geom.rgba[:3] = colour

    def _vary(self, variation: Variation) -> None:
        model = self._model
        table = model.geom("table").rgba[:3]
        table[:] = table * variation.table_gain
        turn = Rotation.from_rotvec(variation.light_turn_deg, degrees=True)
        model.light_dir[:] = turn.apply(model.light_dir)
        model.material("fabric").specular[:] += variation.gloss
        if variation.arm_colour is not None:
            printed = np.isclose(model.geom_rgba, PRINTED).all(axis=1)
            model.geom_rgba[printed, :3] = variation.arm_colour

    def _move(self, move: CameraMove) -> None:
        camera = self._model.camera(move.camera)
        mount = Rotation.from_quat(camera.quat, scalar_first=True)
        camera.pos[:] += move.shift_m
        turned = Rotation.from_rotvec(move.turn_deg, degrees=True) * mount
        camera.quat[:] = turned.as_quat(scalar_first=True)
        half_height = np.tan(np.radians(camera.fovy) / 2) / move.focal_gain
        camera.fovy[:] = 2 * np.degrees(np.arctan(half_height))
