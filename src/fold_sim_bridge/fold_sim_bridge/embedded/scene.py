"""Assembles the table, the overhead camera, both arms and one garment into a MuJoCo model."""

import itertools

import mujoco
import numpy as np

from fold_core.arm import BASE_QUAT_WXYZ, BASES_M
from fold_core.robot import SIDES
from fold_sim_bridge import clutter, fabrics, table_textures
from fold_sim_bridge.embedded.arms import ARM_BITS, CLOTH_BIT, FINGER_BIT, arm_spec
from fold_sim_bridge.embedded.chances import Chances
from fold_sim_bridge.embedded.cuts import Cut
from fold_sim_bridge.scenery import Scenery, WildPart

PHYSICS_HZ = 60  # a whole number of steps for each tick at both 30 and 20 Hz
TOP_FOVY_DEG = 52.9
CLUTTER_GEOMS = [
    [f"object_{index}_{part}" for part in range(clutter.MAX_PARTS)]
    for index in range(clutter.MAX_OBJECTS)
]
SHADOW_MAP_PX = 512
SHADOW_HALF_WIDTH_M = 0.55  # of the square about the table's centre in which shadows fall


def _text(array: np.ndarray) -> str:
    return " ".join(map(str, array.ravel()))


def build_model(chances: Chances, cut: Cut) -> mujoco.MjModel:
    """The cloth's vertices come first in `qpos`, as offsets from where the cut has them."""
    spec = mujoco.MjSpec.from_string(f"""
    <mujoco>
      <compiler angle="radian"/>
      <size memory="32M"/>
      <statistic extent="1"/>
      <option timestep="{1 / PHYSICS_HZ}" integrator="discrete" solver="Newton" jacobian="sparse"
              cone="pyramidal" iterations="20" ls_iterations="10" tolerance="1e-4">
        <flag island="disable"/>
      </option>
      <visual>
        <quality offsamples="0" shadowsize="0" numquads="1" numslices="10" numstacks="1"/>
        <map znear="0.01"/>
        <headlight active="1" ambient=".4 .4 .4" diffuse=".3 .3 .3" specular="0 0 0"/>
      </visual>
      <asset>
        <texture name="fabric" type="2d" builtin="flat"
                 width="{fabrics.TEXTURE_PX}" height="{fabrics.TEXTURE_PX}"/>
        <material name="fabric" texture="fabric" specular="0"/>
      </asset>
      <worldbody>
        <light directional="true" dir=".4 .3 -1" diffuse=".42 .42 .42" specular="0 0 0"
               castshadow="false"/>
        <geom name="table" type="plane" size="4 4 8" rgba=".85 .82 .76 1" friction="0.8"
              contype="0" conaffinity="{CLOTH_BIT | sum(ARM_BITS)}"/>
        <camera name="top" pos="-.015 .19 .56" xyaxes="-1 0 0 0 -.9455 .3256"
                fovy="{TOP_FOVY_DEG}"/>
        <flexcomp name="cloth" type="direct" dim="2" mass="0.05" radius="0.002" material="fabric"
                  point="{_text(np.pad(cut.points_m, ((0, 0), (0, 1))))}"
                  element="{_text(cut.triangles)}"
                  texcoord="{_text(fabrics.texture_coordinates(cut.points_m))}">
          <contact contype="{CLOTH_BIT}" conaffinity="{CLOTH_BIT | FINGER_BIT}" condim="3"
                   friction="0.8" selfcollide="auto"/>
          <elasticity young="{chances.garment.young_pa}" poisson="0" thickness="1e-3" damping="0.02"
                      elastic2d="both"/>
        </flexcomp>
      </worldbody>
    </mujoco>""")
    for side, name in enumerate(SIDES):
        mount = spec.worldbody.add_frame(
            pos=BASES_M[side] + np.r_[chances.base_shifts_m[side], 0],
            euler=(0, 0, np.radians(chances.base_yaws_deg[side])),
        )
        frame = mount.add_frame(quat=BASE_QUAT_WXYZ)
        spec.attach(arm_spec(side), prefix=f"{name}_", frame=frame)
    # Friction cannot hold cloth this coarse, so each gripper has a dormant pin for each vertex.
    for name in SIDES:
        for vertex in range(len(cut.points_m)):
            spec.add_equality(
                type=mujoco.mjtEq.mjEQ_CONNECT, objtype=mujoco.mjtObj.mjOBJ_BODY, active=False,
                name1=f"{name}_palm", name2=f"cloth_{vertex}",
                solref=(2 / PHYSICS_HZ, 1), solimp=(0.99, 0.999, 0.001, 0.5, 2),
            )  # fmt: skip
    _add_wild_parts(spec, chances.staging.scenery)
    return spec.compile()


def _add_wild_parts(spec: mujoco.MjSpec, scenery: Scenery) -> None:
    """Add placeholders, which the painter fills. None of them affects the physics."""
    if scenery.has_part(WildPart.TABLE):
        spec.add_texture(
            name="table", type=mujoco.mjtTexture.mjTEXTURE_2D,
            builtin=mujoco.mjtBuiltin.mjBUILTIN_FLAT,
            width=table_textures.TEXTURE_PX, height=table_textures.TEXTURE_PX,
        )  # fmt: skip
        material = spec.add_material(name="table", texuniform=True, specular=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "table"
        spec.geom("table").material = "table"
        spec.geom("table").rgba = 1, 1, 1, 1
    if scenery.has_part(WildPart.SHADOWS):
        spec.visual.quality.shadowsize = SHADOW_MAP_PX
        spec.visual.map.shadowclip = SHADOW_HALF_WIDTH_M
        spec.lights[0].castshadow = True
    if scenery.has_part(WildPart.OBJECTS):
        spec.visual.quality.numstacks = 8  # with 1, an ellipsoid is flat
        for name in itertools.chain(*CLUTTER_GEOMS):
            spec.worldbody.add_geom(
                name=name, type=mujoco.mjtGeom.mjGEOM_BOX, size=(0.01, 0.01, 0.01),
                pos=(0, 0, -1), euler=(0, 0, 1), contype=0, conaffinity=0,
            )  # fmt: skip
