"""The LeHome environment object, with MuJoCo for its physics and a real USD stage. Python 3.11.

It keeps the original's habits that matter: points in the garment's own scaled frame, thresholds in
unscaled centimetres, a table half a metre up, and a checker that answers every 50th call. A file
called `fault` in its folder makes it misbehave.
"""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
from mujoco_world import World
from pxr import Gf, Sdf, Usd, UsdGeom, UsdLux, UsdShade, Vt

TABLE_M, SCALE = np.array([0, 0, 0.53]), 0.4
SIDES = ("Left", "Right")
CAMERAS = [
    "/World/Robot/Right_Robot/base/top_camera",
    *(f"/World/Robot/{side}_Robot/gripper/{side.lower()}_wrist_camera" for side in SIDES),
]


class Tensor:
    def __init__(self, values):
        self._values = np.array(values, np.float32)

    def new_tensor(self, values):
        return Tensor(values)

    def cpu(self):
        return self

    def numpy(self):
        return self._values

    def item(self):
        return bool(self._values.item())


class Config(SimpleNamespace):
    def get(self, name):
        return getattr(self, name, None)


def parse_env_cfg(task_name, device):
    assert (sys.version_info[:2], np.__version__, device) == ((3, 11), "1.26.0", "cpu")
    top, left, right = (Config(prim_path=path) for path in CAMERAS)
    return Config(sim=Config(), top_camera=top, left_wrist=left, right_wrist=right)


def material(stage, root, colour=None):
    UsdShade.Material.Define(stage, root)
    surface = UsdShade.Shader.Define(stage, f"{root}/surface")
    surface.CreateInput("roughness", Sdf.ValueTypeNames.Float).Set(0.5)
    diffuse = surface.CreateInput("diffuseColor", Sdf.ValueTypeNames.Color3f)
    if colour:
        diffuse.Set(colour)
        return
    for name in ("normals", "colour"):
        texture = UsdShade.Shader.Define(stage, f"{root}/{name}")
        texture.CreateInput("file", Sdf.ValueTypeNames.Asset).Set(str(Path("own.png").resolve()))
    diffuse.ConnectToSource(texture.ConnectableAPI(), "rgb")


class Arm:
    body_names = ["base", "gripper"]

    def __init__(self, side):
        self.cfg = Config(prim_path=f"/World/Robot/{SIDES[side]}_Robot")
        root = [[0.46 * side - 0.23, -0.25, 0.5, 0, 0, 0, 1, *[0] * 6]]
        self.data = Config(default_root_state=Tensor(root))

    def write_joint_state_to_sim(self, position, velocity):
        self.data.joint_pos, self.data.joint_vel = position, velocity

    def write_joint_velocity_to_sim(self, velocity):
        self.data.joint_vel = velocity

    def write_root_pose_to_sim(self, root_pose):
        self.root_pose = root_pose.numpy()[0]


class Garment:
    def __init__(self, stage, name, config):
        self.usd_prim_path, self.init_scale = f"/World/Object/{name}", config.scale
        self._prim = UsdGeom.Mesh.Define(stage, f"{self.usd_prim_path}/mesh").GetPrim()
        material(stage, f"{self.usd_prim_path}/visual_material_0")

    def get_world_pose(self):
        return Tensor(self._position_m), Tensor([1, 0, 0, 0])

    def set_world_pose(self, position, orientation):
        self._position_m = np.array(position)

    def get_world_scale(self):
        return Tensor(self.init_scale)

    def get_current_mesh_points(self):
        own = np.array(self._prim.GetAttribute("points").Get())
        return own * self.init_scale + self._position_m, own, *self.get_world_pose()

    def inverse_transform_points(self, transformed_points, pos, ori, scale):
        return (transformed_points - pos) / scale


class Environment(gymnasium.Env):
    def __init__(self, cfg):
        self.cfg, self.actions, self._checks = cfg, Tensor(np.zeros((1, 12))), 0
        size = f"{cfg.top_camera.width}x{cfg.top_camera.height}"
        self._world = World(*json.loads(Path("world.json").read_text()), size)
        self.garment_rng, self.scene = (
            np.random.RandomState(),
            Config(stage=Usd.Stage.CreateInMemory()),
        )
        self.garment_loader = Config(load_garment_config=lambda name, version: Config())
        self.particle_config = Config(objects=Config(common=Config(scale=[SCALE] * 3)))
        self.texture_cfg = {"prim_path": "/World/Scene/table/colour"}
        self.left_arm, self.right_arm = self._arms = Arm(0), Arm(1)
        self.top_camera = self.left_camera = self.right_camera = Config(reset=lambda: None)
        self.sim, stage = Config(forward=self._exchange, render=lambda: None), self.scene.stage
        light = UsdLux.DomeLight.Define(stage, "/World/Light")
        light.CreateColorAttr((0.75, 0.75, 0.75))
        for each in (light, *(UsdGeom.Camera.Define(stage, path) for path in CAMERAS)):
            each.AddTranslateOp().Set((0.1, 0.1, 0.1))
            each.AddOrientOp(UsdGeom.XformOp.PrecisionDouble).Set(Gf.Quatd(1))
        material(stage, "/World/Scene/table")
        for arm in self._arms:
            material(stage, f"{arm.cfg.prim_path}/Looks/printed", (1, 0.8, 0.1))
            material(stage, f"{arm.cfg.prim_path}/Looks/servo", (0.1, 0.1, 0.1))
        self.object = Garment(stage, cfg.garment_name, Config(scale=[SCALE] * 3))

    def initialize_obs(self):
        pass

    def switch_garment(self, garment_name, garment_version=None):
        self.scene.stage.RemovePrim(self.object.usd_prim_path)
        config = self.garment_loader.load_garment_config(garment_name, garment_version)
        self.cfg.garment_name = garment_name
        self.object = Garment(self.scene.stage, garment_name, config)

    def reset(self, seed=None):
        garment, scale = self.object, self.object.init_scale[0]
        garment.set_world_pose([-0.04, -0.05, 0.73], None)
        drop = self.garment_rng.randint(2**31)
        self._take(self._world(garment=self.cfg.garment_name, scale=scale / SCALE, seed=drop))
        garment.check_points = self._state["keypoints"].tolist()
        garment.success_distance = (100 * self._state["thresholds"] / scale).tolist()

    def get_all_pose(self):
        return {"Garment": np.r_[self.object._position_m, 0, 0, 0]}

    def set_all_pose(self, pose):
        self.object.set_world_pose(pose["Garment"][:3], None)

    def step(self, action):
        fault = Path("fault").read_text() if Path("fault").exists() else ""
        targets = action.numpy()[0].copy()
        if fault in ("hang", "crash", "nan"):
            Path("fault").unlink()
        if fault == "crash":
            raise RuntimeError("PhysX has fallen over")
        time.sleep(3600 * (fault == "hang"))
        if fault == "ghost":  # the grippers never take hold
            targets[[5, 11]] = 0.5
        if fault != "hover":
            self._exchange(targets=targets)
        if fault == "nan":
            self._take(self._state | {"points": np.r_[[[np.nan] * 3], self._state["points"][1:]]})
        if Path("looks.json").exists():
            self._write_looks()
        return self._get_observations(), self._get_rewards(), False, False, {}

    def _get_rewards(self):
        return float(self._check())

    def _get_success(self):
        return Tensor([self._check()])

    def _get_observations(self):
        names = [f"observation.images.{name}_rgb" for name in ("top", "left", "right")]
        state = self._state["joints"].astype(np.float32)
        return dict(zip(names, self._state["frames"], strict=True)) | {"observation.state": state}

    def _check(self):
        self._checks += 1
        return self._checks % 50 == 0 and bool(self._state["folded"])

    def _exchange(self, **wishes):
        """The stage and the arms' data are the truth, as they are for PhysX."""
        wishes["points"] = self.object.get_current_mesh_points()[0] - TABLE_M
        wishes["velocities"] = np.array(self.object._prim.GetAttribute("velocities").Get())
        wishes["joints"] = np.ravel([arm.data.joint_pos.numpy() for arm in self._arms])
        wishes["speeds"] = np.ravel([arm.data.joint_vel.numpy() for arm in self._arms])
        self._take(self._world(**wishes))

    def _take(self, state):
        self._state, garment = state, self.object
        own = (state["points"] + TABLE_M - garment._position_m) / garment.init_scale
        for name, values in ("points", own), ("velocities", state["velocities"]):
            garment._prim.GetAttribute(name).Set(Vt.Vec3fArray.FromNumpy(values.astype(np.float32)))
        for side, (arm, palm) in enumerate(zip(self._arms, state["palms"], strict=True)):
            joints = (state[name].reshape(2, 1, 6)[side] for name in ("joints", "speeds"))
            arm.write_joint_state_to_sim(*map(Tensor, joints))
            arm.data.body_pos_w = Tensor([[np.zeros(3), palm[:3] + TABLE_M]])
            arm.data.body_quat_w = Tensor([[np.zeros(4), palm[3:]]])

    def _write_looks(self):
        looks = {
            str(each.GetPath()): str(each.Get())
            for prim in self.scene.stage.Traverse()
            for each in prim.GetAttributes()
            if each.Get() is not None and not prim.IsA(UsdGeom.Mesh)
        }
        looks["bases"] = str([arm.root_pose.round(5) + 0 for arm in self._arms])
        Path("looks.json").write_text(json.dumps(looks))
