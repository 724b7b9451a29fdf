"""`align --simulator` on a frame from a camera like that of the challenge's real rig."""

import re
from contextlib import closing

import numpy as np
from scipy.spatial.transform import Rotation

from fold_bringup.align import against_simulator
from fold_core.arm import HOME_RAD
from fold_core.description import REAL_TOP_CAMERA_POSE
from fold_core.garments import garment_for_seed
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_trainer.reference_frames import ReferenceFrame


def render_real_overhead():
    """Return a 16:9 view, 80 degrees wide, from the real camera's pose."""
    with closing(EmbeddedSimulator(image_size="640x360")) as simulator:
        simulator.reset(garment_for_seed(0), 0, HOME_RAD)
        camera = simulator.model.camera("top")
        optical = Rotation.from_euler("xyz", REAL_TOP_CAMERA_POSE[3:])
        camera.pos = REAL_TOP_CAMERA_POSE[:3]
        camera.quat = (optical * Rotation.from_euler("x", np.pi)).as_quat(scalar_first=True)
        camera.fovy = 2 * np.degrees(np.arctan(np.tan(np.radians(40)) * 9 / 16))
        return simulator.render(garment=False)


def test_the_simulated_top_view_matches_the_real_rigs(tmp_path):
    frame = ReferenceFrame(render_real_overhead(), HOME_RAD, "radians", has_real_overhead=True)

    top_finding = against_simulator(frame, tmp_path / "overlay.png")[0]

    assert re.fullmatch(r"top: 0 px \w+, 0 px \w+, turned .0.0 deg, zoom .0%", top_finding)
