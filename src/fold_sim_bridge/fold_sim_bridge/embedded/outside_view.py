"""Renders a traced attempt for people: from outside the rig, and with shadows."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
from scipy.spatial.transform import Rotation

from fold_sim_bridge.embedded.cameras import Cameras
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_sim_bridge.trace import Trace

_CAMERA_M = np.array([0.17, 0.58, 0.52])
_TARGET_M = np.array([0.0, -0.04, 0.085])
_FOVY_DEG = 41
_LIGHT_DIRECTION = np.array([0.35, -0.25, -0.9])
_SHADOW_MAP_PX = 1024


def render_outside_view(trace: Trace, size: tuple[int, int]) -> Iterator[np.ndarray]:
    """Yield one uint8 frame of `size` (width, height) for each of the trace's states."""
    simulator = EmbeddedSimulator()
    simulator.restore(trace.start)
    model = simulator.model
    camera = model.camera("top")
    axes = [_CAMERA_M - _TARGET_M, (0, 0, 1)]  # a camera looks along -z, with y up
    rotation, _ = Rotation.align_vectors(axes, [(0, 0, 1), (0, 1, 0)], weights=[np.inf, 1])
    camera.pos[:] = _CAMERA_M
    camera.quat[:] = rotation.as_quat(scalar_first=True)
    camera.fovy[:] = _FOVY_DEG
    model.light_dir[:] = _LIGHT_DIRECTION
    model.light_pos[:] = -_LIGHT_DIRECTION
    model.light_diffuse[:] = 0.42
    model.light_castshadow[:] = True
    model.vis.quality.shadowsize = _SHADOW_MAP_PX
    model.vis.map.shadowclip = 0.8
    # A short depth range keeps the shadow map precise, or the table is speckled.
    model.vis.map.znear = 0.2
    model.vis.map.zfar = 4
    model.geom("table").size[:2] = 2.5
    with closing(Cameras(*size)) as cameras:
        for physics in trace.physics:
            simulator.set_physics(physics)
            yield from cameras.render(
                model, simulator.data, garment=True, repainted=False, names=["top"]
            )
