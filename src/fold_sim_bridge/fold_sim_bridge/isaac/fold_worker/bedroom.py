"""The LeHome environment, and each call that foldbot can make of it. Lengths are world metres."""

from typing import Any

import gymnasium
import lehome.tasks.bedroom  # noqa: F401 (it registers the task)
import numpy as np
from isaaclab_tasks.utils import parse_env_cfg
from pxr import Vt

from .painter import Painter

Message = dict[str, Any]

_TASK, _VERSION = "LeHome-BiSO101-Direct-Garment-v2", "Release"
_IMAGES = [f"observation.images.{name}_rgb" for name in ("top", "left", "right")]
_WARM_UP_FRAMES = 3  # the renderer lags behind a change of scene


def _array(tensor: Any) -> np.ndarray:
    return np.array(tensor.cpu().numpy())


def _turned(quat_wxyz: np.ndarray, vector: np.ndarray) -> np.ndarray:
    twice = 2 * np.cross(quat_wxyz[1:], vector)
    return vector + quat_wxyz[0] * twice + np.cross(quat_wxyz[1:], twice)


class Bedroom:
    def __init__(
        self, frames: np.ndarray, garment: str, width: int, height: int, pinch_point_m: np.ndarray
    ) -> None:
        """`frames` is shared memory, (3, height, width, 3)."""
        cfg = parse_env_cfg(_TASK, device="cpu")  # on a GPU, grippers pass through the cloth
        cfg.sim.use_fabric, cfg.use_random_seed = False, False
        cfg.garment_name, cfg.garment_version = garment, _VERSION
        cfg.episode_length_s = 1e7  # or it would reset by itself while nobody is folding
        cameras = (cfg.top_camera, cfg.left_wrist, cfg.right_wrist)
        for camera in cameras:
            camera.width, camera.height = width, height
        env: Any = gymnasium.make(_TASK, cfg=cfg).unwrapped
        env.initialize_obs()
        self._env = env
        self._frames, self._pinch_point_m, self._scale = frames, pinch_point_m, 1.0
        self._arms = (env.left_arm, env.right_arm)
        self._painter = Painter(env.scene.stage, [camera.prim_path for camera in cameras])
        self._load_garment = env.garment_loader.load_garment_config
        env.garment_loader.load_garment_config = self._load_scaled_garment

    def reset(
        self, garment: str, scale: float, seed: int, nudge: np.ndarray, base_nudges: np.ndarray
    ) -> None:
        """Nudges add to the drop's x, y, z and Euler degrees, and to each base's x, y and yaw."""
        env = self._env
        self._painter.undo()
        if (garment, scale) != (env.cfg.garment_name, self._scale):
            self._scale = scale
            env.switch_garment(garment, _VERSION)
        env.garment_rng.seed(seed)  # the garment has a generator of its own
        env.reset(seed=seed)
        if nudge.any():
            env.set_all_pose({"Garment": env.get_all_pose()["Garment"] + nudge})
        # A reset leaves the last episode's velocities as they were.
        self._set_particles(self._particles("points"), 0)
        for arm, (x_m, y_m, yaw_rad) in zip(self._arms, base_nudges, strict=True):
            arm.write_joint_velocity_to_sim(self._tensor(np.zeros(6)))
            pose = _array(arm.data.default_root_state)[0, :7]
            half_rad = np.arctan2(pose[6], pose[3]) + yaw_rad / 2  # the bases stand upright
            quat_wxyz = np.cos(half_rad), 0, 0, np.sin(half_rad)
            arm.write_root_pose_to_sim(
                self._tensor(np.r_[pose[:3] + np.r_[x_m, y_m, 0], quat_wxyz])
            )

    def paint(self, **looks: Any) -> Message:
        arms = [arm.cfg.prim_path for arm in self._arms]
        table = self._env.texture_cfg.get("prim_path", "")
        return {"missed": self._painter.paint(self._env.object.usd_prim_path, table, arms, **looks)}

    def garment_texture(self) -> Message:
        return {"path": self._painter.texture_under(self._env.object.usd_prim_path)}

    def step(self, targets_rad: np.ndarray, official: bool, **flicker: np.ndarray) -> Message:
        env, verdict = self._env, {}
        if flicker:
            self._painter.flicker(**flicker)
        seen = env.step(self._tensor(targets_rad))[0]
        if official:
            # The checker answers every 50th call, from whomever. With any other number of calls a
            # step than the challenge's own loop makes, it would answer us more often, or never.
            verdict["verdict"] = env._get_success().item()
            env._get_rewards()
        return self._sense(seen) | verdict

    def snapshot(self) -> Message:
        position_m, quat_wxyz = map(_array, self._env.object.get_world_pose())
        return {
            "points": self._particles("points"),
            "velocities": self._particles("velocities"),
            "position_m": position_m,
            "quat_wxyz": quat_wxyz,
            "joints_rad": np.vstack([_array(arm.data.joint_pos) for arm in self._arms]),
            "speeds_rad_s": np.vstack([_array(arm.data.joint_vel) for arm in self._arms]),
        }

    def restore(self, **state: np.ndarray) -> Message:
        env = self._env
        if state["points"].shape != self._particles("points").shape:
            return {"refusal": f"{env.cfg.garment_name} has changed since that snapshot was taken"}
        env.object.set_world_pose(state["position_m"], state["quat_wxyz"])
        self._set_particles(state["points"], state["velocities"])
        for arm, *its in zip(self._arms, state["joints_rad"], state["speeds_rad_s"], strict=True):
            arm.write_joint_state_to_sim(*map(self._tensor, its))
        env.sim.forward()
        for _ in range(_WARM_UP_FRAMES):
            env.sim.render()
        for camera in (env.top_camera, env.left_camera, env.right_camera):
            camera.reset()  # marks its last frame as old
        return self._sense(env._get_observations())

    def lift(self, height_m: float) -> None:
        garment = self._env.object
        world_m, _, position_m, quat_wxyz = garment.get_current_mesh_points()
        frame = map(_array, (position_m, quat_wxyz, garment.get_world_scale()))
        self._set_particles(
            garment.inverse_transform_points(world_m + np.r_[0, 0, height_m], *frame), 0
        )

    def _sense(self, seen: Message) -> Message:
        for frame, key in zip(self._frames, _IMAGES, strict=True):
            frame[:] = seen[key][..., :3]
        garment, tips_m = self._env.object, []
        world_m = garment.get_current_mesh_points()[0]  # the second is unscaled: never judge by it
        for arm in self._arms:
            palm = arm.body_names.index("gripper")
            reach_m = _turned(_array(arm.data.body_quat_w)[0, palm], self._pinch_point_m)
            tips_m.append(_array(arm.data.body_pos_w)[0, palm] + reach_m)
        return {
            "joints_rad": seen["observation.state"],
            "keypoints_m": world_m[list(garment.check_points)],
            "thresholds_m": np.array(garment.success_distance) * float(garment.init_scale[0]) / 100,
            "tips_m": tips_m,
            # One particle that is NaN makes these so.
            "gaps_m": [np.linalg.norm(world_m - tip_m, axis=1).min() for tip_m in tips_m],
        }

    def _particles(self, name: str) -> np.ndarray:
        """(n, 3), in the garment's own frame. It has no velocities until it has moved."""
        values = self._env.object._prim.GetAttribute(name).Get()
        return np.array(values, np.float32) if values else 0 * self._particles("points")

    def _set_particles(self, points: np.ndarray, velocities: np.ndarray | float) -> None:
        for name, values in (("points", points), ("velocities", velocities)):
            values = np.ascontiguousarray(np.broadcast_to(values, points.shape), np.float32)
            self._env.object._prim.GetAttribute(name).Set(Vt.Vec3fArray.FromNumpy(values))

    def _tensor(self, values: np.ndarray) -> Any:
        """A batch of one, of the environment's own type and device."""
        return self._env.actions.new_tensor(values[None])

    def _load_scaled_garment(self, name: str, version: str) -> Any:
        """Cloth takes its size when it is made, and the success thresholds follow that."""
        config = self._load_garment(name, version)
        usual = config.get("scale") or self._env.particle_config.objects.common.scale
        config.scale = [each * self._scale for each in usual]
        return config
