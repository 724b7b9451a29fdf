"""The SO-101 as a MuJoCo model: true kinematics, drawn with boxes and cylinders."""

import mujoco

from fold_core.arm import LINKS
from fold_core.description import BARS

CLOTH_BIT, FINGER_BIT, ARM_BITS = 1, 2, (4, 8)  # collision masks
WRIST_FOVY_DEG = 41.4

_HIDDEN_GROUP = 3
_SERVO_GAIN = 17.8  # N m / rad, as in the challenge


# Capsules meet the table and the other arm. Only the fingers touch cloth.
_CAPSULES = (
    ("lower_arm", (0, 0, 0.018, -0.135, 0.005, 0.018), 0.022, 0),
    ("palm", (0, 0, 0.04, 0, 0, -0.025), 0.026, 0),
    ("palm", (-0.022, 0, -0.05, -0.012, 0, -0.1), 0.004, FINGER_BIT),
    ("jaw", (0, -0.027, 0.0188, -0.008, -0.077, 0.0188), 0.004, FINGER_BIT),
)


def arm_spec(side: int) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    body = spec.worldbody.add_body(name="base")
    for link in LINKS:
        body = body.add_body(
            name=link.name, pos=link.offset_m, quat=link.quat_wxyz, gravcomp=1,
            mass=link.mass_kg, ipos=link.centre_of_mass_m, inertia=link.inertia_kg_m2,
            explicitinertial=True,
        )  # fmt: skip
        body.add_joint(
            name=link.joint, range=link.limits_rad, damping=0.6, frictionloss=0.052, armature=0.028
        )
        servo = spec.add_actuator(
            name=link.joint, target=link.joint, trntype=mujoco.mjtTrn.mjTRN_JOINT,
            ctrlrange=link.limits_rad, forcerange=(-3.35, 3.35),
        )  # fmt: skip
        servo.set_to_position(kp=_SERVO_GAIN)
    for bar in BARS:
        is_box = len(bar.half_widths_m) == 2
        spec.body(bar.link).add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX if is_box else mujoco.mjtGeom.mjGEOM_CYLINDER,
            fromto=bar.start_m + bar.end_m, size=(*bar.half_widths_m, 0, 0)[:3], rgba=bar.rgba,
            contype=0, conaffinity=0,
        )  # fmt: skip
    for name, ends_m, radius_m, extra_bits in _CAPSULES:
        spec.body(name).add_geom(
            type=mujoco.mjtGeom.mjGEOM_CAPSULE, fromto=ends_m, size=(radius_m, 0, 0),
            contype=ARM_BITS[side] | extra_bits, conaffinity=ARM_BITS[1 - side],
            friction=(0.3, 0, 0), priority=1, group=_HIDDEN_GROUP,
        )  # fmt: skip
    # The challenge's wrist camera, turned from ROS optical axes to MuJoCo's.
    spec.body("palm").add_camera(
        name="wrist", pos=(-0.001, 0.1, -0.04), fovy=WRIST_FOVY_DEG,
        quat=(0.912179, -0.404379, 0.0486914, 0.0451242),
    )  # fmt: skip
    return spec
