"""What the rig looks like: the arms drawn with boxes and cylinders, and the same as a URDF."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from scipy.spatial.transform import Rotation

from fold_core.arm import BASE_QUAT_WXYZ, BASES_M, LINKS, Vector
from fold_core.robot import JOINTS, SIDES

WORLD_FRAME = "world"
PRINTED = (1, 0.78, 0.1, 1)
# Of the top camera's optical frame in the world: x, y, z in metres; roll, pitch, yaw in radians.
SIMULATED_TOP_CAMERA_POSE = (-0.015, 0.19, 0.56, -2.80995, 0.0, math.pi)
REAL_TOP_CAMERA_POSE = (0.001, -0.08, 0.68, -3.05436, 0.0, 0.0)  # the challenge's real rig
# Of a wrist camera's optical frame in the palm's.
_WRIST_CAMERA_OFFSET_M = (-0.001, 0.1, -0.04)
_WRIST_CAMERA_QUAT_WXYZ = (0.404379, 0.912179, 0.0451242, -0.0486914)
# By link: mass in kg, centre of mass in m, and the diagonal of the inertia in kg m^2.
_INERTIALS = {
    link.name: (link.mass_kg, link.centre_of_mass_m, link.inertia_kg_m2) for link in LINKS
}
_INERTIALS["base"] = (0.147, (0.01372, -0.00005, 0.03348), (1.147e-4, 1.361e-4, 1.304e-4))
_SERVO, _METAL = (0.11, 0.11, 0.12, 1), (0.7, 0.7, 0.72, 1)


class Bar(NamedTuple):
    """A box or, given one half-width, a cylinder that runs between two points of a link."""

    link: str
    start_m: Vector
    end_m: Vector
    half_widths_m: tuple[float, ...]
    rgba: tuple[float, float, float, float] = PRINTED


BARS = (
    Bar("base", (0.012, 0, 0), (0.012, 0, 0.014), (0.043, 0.052)),
    Bar("base", (-0.004, 0, 0.014), (-0.004, 0, 0.068), (0.024, 0.026)),
    Bar("base", (0.027, 0, 0.026), (0.027, 0, 0.062), (0.023, 0.0125), _SERVO),
    Bar("shoulder", (-0.014, 0, -0.002), (-0.014, 0, -0.02), (0.034, 0.025)),
    Bar("shoulder", (-0.0304, 0, -0.02), (-0.0304, 0, -0.065), (0.0125, 0.018), _SERVO),
    Bar("upper_arm", (0.012, 0, -0.005), (-0.125, 0, -0.005), (0.004, 0.013)),
    Bar("upper_arm", (0.012, 0, 0.0415), (-0.125, 0, 0.0415), (0.004, 0.013)),
    Bar("upper_arm", (-0.035, 0, 0.018), (-0.1, 0, 0.018), (0.02, 0.011)),
    Bar("upper_arm", (-0.1126, 0.008, 0.018), (-0.1126, -0.039, 0.018), (0.0125, 0.018), _SERVO),
    Bar("upper_arm", (0, 0, -0.0105), (0, 0, 0.047), (0.008,), _METAL),
    Bar("lower_arm", (0.012, 0, -0.005), (-0.06, 0, -0.005), (0.004, 0.013)),
    Bar("lower_arm", (0.012, 0, 0.0415), (-0.06, 0, 0.0415), (0.004, 0.013)),
    Bar("lower_arm", (-0.035, 0.002, 0.018), (-0.108, 0.002, 0.018), (0.021, 0.015)),
    Bar("lower_arm", (-0.1, 0.005, 0.018), (-0.145, 0.005, 0.018), (0.018, 0.0125), _SERVO),
    Bar("lower_arm", (0, 0, -0.0105), (0, 0, 0.047), (0.008,), _METAL),
    Bar("wrist", (0, 0.012, -0.005), (0, -0.05, -0.005), (0.013, 0.004)),
    Bar("wrist", (0, 0.012, 0.0415), (0, -0.05, 0.0415), (0.013, 0.004)),
    Bar("wrist", (0, -0.024, 0.02), (0, -0.06, 0.02), (0.0125, 0.019), _SERVO),
    Bar("palm", (-0.002, 0, 0), (-0.002, 0, -0.011), (0.031, 0.023)),
    Bar("palm", (0.008, 0, -0.011), (0.008, 0, -0.036), (0.022, 0.017), _SERVO),
    Bar("palm", (-0.025, 0, -0.01), (-0.02, 0, -0.055), (0.008, 0.016)),
    Bar("palm", (-0.02, 0, -0.054), (-0.015, 0, -0.083), (0.006, 0.009)),
    Bar("palm", (-0.015, 0, -0.082), (-0.012, 0, -0.104), (0.004, 0.005)),
    Bar("jaw", (0, 0.009, 0.0188), (0, -0.028, 0.0188), (0.009, 0.022)),
    Bar("jaw", (0, -0.027, 0.0188), (-0.005, -0.06, 0.0188), (0.006, 0.009)),
    Bar("jaw", (-0.005, -0.059, 0.0188), (-0.008, -0.081, 0.0188), (0.004, 0.005)),
)


class Mount(NamedTuple):
    """Where a link sits in its parent, with its joint, if it has one, at zero."""

    parent: str
    child: str
    offset_m: np.ndarray
    rotation: Rotation


def _mount(parent: str, child: str, offset_m: object, quat_wxyz: object) -> Mount:
    return Mount(
        parent, child, np.array(offset_m, float), Rotation.from_quat(quat_wxyz, scalar_first=True)
    )


BASE_MOUNTS = [
    _mount(WORLD_FRAME, f"{side}_base", base_m, BASE_QUAT_WXYZ)
    for side, base_m in zip(SIDES, BASES_M, strict=True)
]
# One for each of JOINTS.
JOINT_MOUNTS = [
    _mount(f"{side}_{parent}", f"{side}_{link.name}", link.offset_m, link.quat_wxyz)
    for side in SIDES
    for parent, link in zip(["base", *(link.name for link in LINKS)], LINKS, strict=False)
]


def list_fixed_mounts(top_camera_pose: Sequence[float]) -> list[Mount]:
    """Return the mounts of both bases, and of each camera's optical frame (REP 103)."""
    top_rotation = Rotation.from_euler("xyz", top_camera_pose[3:])
    top = Mount(WORLD_FRAME, "top_camera_optical", np.array(top_camera_pose[:3]), top_rotation)
    wrists = [
        _mount(
            f"{side}_palm",
            f"{side}_wrist_camera_optical",
            _WRIST_CAMERA_OFFSET_M,
            _WRIST_CAMERA_QUAT_WXYZ,
        )
        for side in SIDES
    ]
    return [*BASE_MOUNTS, top, *wrists]


def urdf(top_camera_pose: Sequence[float] = SIMULATED_TOP_CAMERA_POSE) -> str:
    robot = Element("robot", name="foldbot")
    SubElement(robot, "link", name=WORLD_FRAME)
    for mount in list_fixed_mounts(top_camera_pose):
        _add_link(robot, mount, name=f"{mount.child}_mount", type="fixed")
    for mount, name, link in zip(JOINT_MOUNTS, JOINTS, LINKS * len(SIDES), strict=True):
        joint = _add_link(robot, mount, name=name, type="revolute")
        SubElement(joint, "axis", xyz="0 0 1")
        lower, upper = map(str, link.limits_rad)
        SubElement(joint, "limit", lower=lower, upper=upper, effort="3.35", velocity="4.7")
    return tostring(robot, encoding="unicode")


def _add_link(robot: Element, mount: Mount, **joint_attributes: str) -> Element:
    """Returns the joint that holds the link."""
    link = SubElement(robot, "link", name=mount.child)
    link_name = mount.child.partition("_")[2]
    if link_name in _INERTIALS:  # an optical frame has no body
        _add_inertial(link, *_INERTIALS[link_name])
    for bar in BARS:
        if bar.link == link_name:
            material = SubElement(_add_shape(link, "visual", bar), "material", name=_text(bar.rgba))
            SubElement(material, "color", rgba=_text(bar.rgba))
            _add_shape(link, "collision", bar)
    joint = SubElement(robot, "joint", joint_attributes)
    SubElement(joint, "parent", link=mount.parent)
    SubElement(joint, "child", link=mount.child)
    _add_origin(joint, mount.offset_m, mount.rotation)
    return joint


def _add_inertial(link: Element, mass_kg: float, centre_m: Vector, inertia_kg_m2: Vector) -> None:
    inertial = SubElement(link, "inertial")
    _add_origin(inertial, np.array(centre_m), Rotation.identity())
    SubElement(inertial, "mass", value=str(mass_kg))
    ixx, iyy, izz = map(str, inertia_kg_m2)
    SubElement(inertial, "inertia", ixx=ixx, iyy=iyy, izz=izz, ixy="0", ixz="0", iyz="0")


def _add_shape(link: Element, tag: str, bar: Bar) -> Element:
    """Add `bar` as a `visual` or `collision` element, and return that."""
    shape = SubElement(link, tag)
    along_m = np.subtract(bar.start_m, bar.end_m)
    _add_origin(shape, bar.end_m + along_m / 2, Rotation.align_vectors(along_m, (0, 0, 1))[0])
    geometry = SubElement(shape, "geometry")
    length_m = np.linalg.norm(along_m)
    if len(bar.half_widths_m) == 2:
        SubElement(geometry, "box", size=_text([*np.multiply(2, bar.half_widths_m), length_m]))
    else:
        SubElement(geometry, "cylinder", radius=_text(bar.half_widths_m), length=_text([length_m]))
    return shape


def _add_origin(parent: Element, offset_m: np.ndarray, rotation: Rotation) -> None:
    rpy = rotation.as_euler(
        "xyz", suppress_warnings=True
    )  # right angles lock the gimbal, harmlessly
    SubElement(parent, "origin", xyz=_text(offset_m), rpy=_text(rpy))


def _text(values: Iterable[Any]) -> str:
    return " ".join(f"{value:.7g}" for value in values)
