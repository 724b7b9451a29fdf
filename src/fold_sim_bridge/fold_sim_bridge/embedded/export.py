"""Exports a scene as arrays for another renderer: its geometry apart from its appearance.

Any appearance fits any geometry. A pose is 12 numbers: a position, then a row-major rotation.
"""

from collections import Counter
from collections.abc import Iterator

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from fold_core.description import BARS
from fold_core.garments import GarmentType, Split, garment
from fold_core.robot import CAMERAS, SIDES
from fold_sim_bridge import table_textures
from fold_sim_bridge.clutter import MAX_OBJECTS, MAX_PARTS
from fold_sim_bridge.embedded.chances import Chances
from fold_sim_bridge.embedded.cuts import cut_out
from fold_sim_bridge.embedded.painter import Painter, get_texture
from fold_sim_bridge.embedded.scene import build_model
from fold_sim_bridge.fabrics import texture_coordinates
from fold_sim_bridge.looks import FLICKER_STEPS
from fold_sim_bridge.scenery import Staging, WildPart

MAX_VERTICES, MAX_FACES = 120, 480
ARM_SOLID_COUNT = len(SIDES) * len(BARS)
OBJECT_SOLID_COUNT = MAX_OBJECTS * MAX_PARTS

type Arrays = dict[str, np.ndarray]


def export_geometry(model: mujoco.MjModel, data: mujoco.MjData) -> Arrays:
    """Return what moves: cloth vertices, the arms' solids, and the bodies that carry cameras."""
    solids = _find_arm_solids(model)
    mounts = [model.camera(name).bodyid[0] for name in CAMERAS]
    return {
        "vertices": _pad_vertices(data.flexvert_xpos),
        "arm_poses": np.hstack([data.geom_xpos[solids], data.geom_xmat[solids]], dtype=np.float32),
        "mount_poses": np.hstack([data.xpos[mounts], data.xmat[mounts]], dtype=np.float32),
    }


def export_faces(garment_type: GarmentType) -> np.ndarray:
    """Return the cloth's closed surface, (MAX_FACES, 2, 3) int32, padded with zeros.

    A face has three vertex indices, and for each the side (1 or -1) to which it is offset along
    the vertex normal. All garments of a type share them.
    """
    triangles = cut_out(garment(garment_type, Split.SEEN, 0)).triangles.tolist()
    faces = [[corners, [1, 1, 1]] for corners in triangles]
    faces += [[corners[::-1], [-1, -1, -1]] for corners in triangles]
    edges = [(corners[i - 1], corners[i]) for corners in triangles for i in range(3)]
    counts = Counter(map(frozenset, edges))
    for first, second in edges:
        if counts[frozenset((first, second))] == 1:
            faces.append([[first, second, second], [1, -1, 1]])
            faces.append([[second, first, first], [-1, 1, -1]])
    return np.pad(np.array(faces, np.int32), ((0, MAX_FACES - len(faces)), (0, 0), (0, 0)))


def export_appearances(staging: Staging, count: int) -> Iterator[Arrays]:
    """Yield `count` appearances as the simulator paints them. They differ if it is `redrawn`."""
    cut = cut_out(staging.garment)
    model = build_model(Chances.drawn(staging), cut)
    painter = Painter(model, cut, staging, np.pad(cut.points_m, ((0, 0), (0, 1))))
    for index in range(count):
        painter.flicker(index * FLICKER_STEPS)
        coordinates = _pad_vertices(texture_coordinates(cut.points_m))
        yield export_appearance(model, staging) | {"texture_coordinates": coordinates}


def export_appearance(model: mujoco.MjModel, staging: Staging) -> Arrays:
    scenery = staging.scenery
    cameras = [model.camera(name).id for name in CAMERAS]
    solids = _find_arm_solids(model)
    object_poses = np.zeros((OBJECT_SOLID_COUNT, 12))
    if scenery.has_part(WildPart.OBJECTS):
        objects = np.flatnonzero(model.geom_bodyid == 0)[-OBJECT_SOLID_COUNT:]
        object_poses = _join_poses(model.geom_pos[objects], model.geom_quat[objects])
        solids = np.r_[solids, objects]
    shapes = np.c_[model.geom_type[solids], model.geom_size[solids], model.geom_rgba[solids, :3]]
    table_texture = np.full((table_textures.TEXTURE_PX,) * 2 + (3,), 255, np.uint8)
    repeats_per_m = 0.0
    if scenery.has_part(WildPart.TABLE):
        table_texture = get_texture(model, "table").copy()
        repeats_per_m = model.material("table").texrepeat[0] / 2
    headlight = model.vis.headlight
    floats = {
        "camera_poses": _join_poses(model.cam_pos[cameras], model.cam_quat[cameras]),
        "half_heights": np.tan(np.radians(model.cam_fovy[cameras]) / 2),
        "object_poses": object_poses,
        "shapes": np.pad(shapes, ((0, ARM_SOLID_COUNT + OBJECT_SOLID_COUNT - len(solids)), (0, 0))),
        "environment": np.r_[
            model.light_dir[0],
            model.light_diffuse[0],
            headlight.ambient[0],
            headlight.diffuse[0],
            model.light_castshadow[0],
            model.geom("table").rgba[:3],
            repeats_per_m,
        ],
    }
    return {name: values.astype(np.float32) for name, values in floats.items()} | {
        "table_texture": table_texture,
        "fabric_texture": get_texture(model, "fabric").copy(),
        "garment": np.array(staging.garment.type.id),
        "has_sensor": np.array(scenery.has_part(WildPart.SENSOR)),
    }


def _find_arm_solids(model: mujoco.MjModel) -> np.ndarray:
    return np.flatnonzero((model.geom_bodyid > 0) & (model.geom_group == 0))


def _join_poses(positions_m: np.ndarray, quats_wxyz: np.ndarray) -> np.ndarray:
    rotations = Rotation.from_quat(quats_wxyz, scalar_first=True).as_matrix()
    return np.hstack([positions_m, rotations.reshape(-1, 9)])


def _pad_vertices(values: np.ndarray) -> np.ndarray:
    return values[np.arange(MAX_VERTICES).clip(max=len(values) - 1)].astype(np.float32)
