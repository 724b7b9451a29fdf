import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from fold_core import arm


@pytest.mark.golden
def test_kinematics_match_the_makers_urdf(golden):
    urdf = Path(os.path.normpath(golden / "../so101/so101_new_calib.urdf"))
    if not urdf.exists():
        pytest.skip("the maker's description is not beside FOLD_GOLDEN")
    joints = {joint.get("name"): joint for joint in ElementTree.parse(urdf).findall("joint")}
    for angles in np.random.default_rng(0).uniform(*arm.LIMITS_RAD[:, :6], (20, 6)):
        origin, rotation = np.zeros(3), Rotation.identity()
        for link, angle, *ours in zip(arm.LINKS, angles, *arm.link_poses(angles), strict=True):
            joint = joints[link.joint]
            xyz, rpy = (
                np.array(joint.find("origin").get(k).split(), float) for k in ("xyz", "rpy")
            )
            origin = origin + rotation.apply(xyz)
            rotation *= Rotation.from_euler("xyz", rpy) * Rotation.from_euler("z", angle)
            np.testing.assert_allclose(ours[0], origin, atol=1e-5)
            np.testing.assert_allclose(ours[1], rotation.as_matrix(), atol=5e-5)
            limits = [float(joint.find("limit").get(end)) for end in ("lower", "upper")]
            assert link.limits_rad == pytest.approx(limits, abs=1e-5)


@given(st.integers(0, 1), st.floats(0.12, 0.39), st.floats(-1.5, 1.5), st.floats(0, 0.13))
def test_reach_puts_the_pinch_point_on_its_target(side, radius_m, bearing_rad, height_m):
    offset_m = (radius_m * np.sin(bearing_rad), 0.039 + radius_m * np.cos(bearing_rad), height_m)
    target_m = arm.BASES_M[side] + offset_m
    tips_m, _ = arm.hand_poses(np.pad(arm.reach(target_m), ((0, 0), (0, 1))).ravel())
    assert np.linalg.norm(tips_m[side] - target_m) < 1e-3


@given(st.tuples(*[st.floats(-2, 2)] * 3))
def test_reach_keeps_to_the_joint_limits_wherever_it_is_sent(target_m):
    angles = arm.reach(np.array(target_m))
    assert (arm.LIMITS_RAD[0, :5] <= angles).all()
    assert (angles <= arm.LIMITS_RAD[1, :5]).all()
