"""The URDF, read by MuJoCo's own parser and compared with the simulator's model."""

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fold_core import description
from fold_core.arm import HOME_RAD, LINKS
from fold_core.garments import garment_for_seed
from fold_core.robot import CAMERAS, JOINTS, SIDES
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_sim_bridge.scenery import Scenery

OPTICAL_TO_MUJOCO = np.diag([1, -1, -1])  # MuJoCo's cameras look along -z, with y up


def load_urdf(joints_rad, top_camera_pose=description.SIMULATED_TOP_CAMERA_POSE):
    spec = mujoco.MjSpec.from_string(description.urdf(top_camera_pose))
    spec.compiler.fusestatic = False
    spec.compiler.inertiafromgeom = False
    model = spec.compile()
    data = mujoco.MjData(model)
    for name, angle_rad in zip(JOINTS, joints_rad, strict=True):
        data.joint(name).qpos = angle_rad
    mujoco.mj_kinematics(model, data)
    return model, data


def start_simulator(**scenery):
    simulator = EmbeddedSimulator()
    simulator.reset(garment_for_seed(0), 0, HOME_RAD + 0.2, Scenery(**scenery))
    return simulator


def test_every_arm_link_has_collision_geometry_and_the_simulators_inertia():
    model, _ = load_urdf(HOME_RAD)
    expected_model = start_simulator().model

    for side in SIDES:
        assert model.body(f"{side}_base").mass > 0
        assert model.body(f"{side}_base").geomnum > 0
        for link in LINKS:
            body = model.body(f"{side}_{link.name}")
            expected = expected_model.body(body.name)
            assert model.geom_contype[model.geom_bodyid == body.id].any()
            np.testing.assert_allclose(body.mass, expected.mass)
            np.testing.assert_allclose(body.ipos, expected.ipos)
            np.testing.assert_allclose(sorted(body.inertia), sorted(expected.inertia))


@pytest.mark.parametrize("is_real_overhead", [False, True])
def test_each_optical_frame_is_where_the_simulators_camera_is(is_real_overhead):
    simulator = start_simulator(real_overhead=is_real_overhead)
    poses = description.SIMULATED_TOP_CAMERA_POSE, description.REAL_TOP_CAMERA_POSE
    _, data = load_urdf(simulator.joints_rad(), poses[is_real_overhead])
    mujoco.mj_camlight(simulator.model, simulator.data)  # as rendering does

    for name in CAMERAS:
        frame = data.body(f"{name}_camera_optical")
        camera = simulator.data.camera(name)
        expected = camera.xmat.reshape(3, 3) @ OPTICAL_TO_MUJOCO
        if is_real_overhead and name == "top":  # the real camera is the other way up
            expected = expected @ Rotation.from_euler("z", np.pi).as_matrix()
        np.testing.assert_allclose(frame.xpos, camera.xpos, atol=1e-4)
        np.testing.assert_allclose(frame.xmat.reshape(3, 3), expected, atol=1e-3)
