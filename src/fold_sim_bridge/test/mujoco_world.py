"""The embedded simulator as a bare physics engine in its own process, for stand-ins to be built on.

Importing this needs only NumPy, in any Python. Running it needs foldbot's environment.
"""

import json
import multiprocessing
import os
import subprocess
import sys
from dataclasses import replace
from multiprocessing.connection import Connection

import numpy as np


def send(connection, values):
    arrays = {name: np.asarray(value) for name, value in values.items()}
    connection.send_bytes(
        json.dumps({k: (v.dtype.str, v.shape) for k, v in arrays.items()}).encode()
    )
    for array in arrays.values():
        connection.send_bytes(array.tobytes())


def receive(connection):
    kinds = json.loads(connection.recv_bytes()).items()
    return {
        k: np.frombuffer(connection.recv_bytes(), kind).reshape(shape) for k, (kind, shape) in kinds
    }


class World:
    def __init__(self, python, path, image_size):
        self._connection, theirs = multiprocessing.Pipe()
        subprocess.Popen(
            [python, __file__, str(theirs.fileno()), image_size],
            env=os.environ | {"PYTHONPATH": path},
            pass_fds=[theirs.fileno()],
        )

    def __call__(self, **wishes):
        send(self._connection, wishes)
        return receive(self._connection)


def serve(connection, image_size):
    from fold_core import arm
    from fold_core.garments import GarmentType, Split, garment
    from fold_sim_bridge.embedded.simulator import EmbeddedSimulator

    class Unsettled(EmbeddedSimulator):
        def _settle(self, pose_rad):
            self.data.qpos[self._joints] = pose_rad

    simulator = Unsettled(image_size=image_size)
    while True:
        wishes = receive(connection)
        if "garment" in wishes:
            kind, length, split, index = str(wishes["garment"]).lower().split("_")
            cut, scale = (
                garment(GarmentType(f"{kind}_{length}"), Split(split), int(index)),
                wishes["scale"],
            )
            cut = replace(cut, width_m=cut.width_m * scale, length_m=cut.length_m * scale)
            simulator.reset(cut, int(wishes["seed"]))
        data, size = simulator.data, simulator._flat_m.size
        if "points" in wishes:
            simulator._cloth_m[:] = wishes["points"] - simulator._flat_m
            data.qvel[:size] = wishes["velocities"].ravel()
        if "joints" in wishes:
            data.qpos[simulator._joints], data.qvel[size:] = wishes["joints"], wishes["speeds"]
        simulator._update_poses()
        if "targets" in wishes:
            simulator.step(wishes["targets"])
        state, palms = (
            simulator.garment_state(),
            [data.body(f"{s}_palm") for s in ("left", "right")],
        )
        answer = {
            "points": data.flexvert_xpos,
            "velocities": data.qvel[:size].reshape(-1, 3),
            "joints": simulator.joints_rad(),
            "speeds": data.qvel[size:],
            "palms": [np.r_[palm.xpos, palm.xquat] for palm in palms],
            "keypoints": simulator._cut.keypoints,
            "thresholds": state.rule.thresholds_m,
            "folded": state.rule.passed(state.keypoints_m).all() and not state.pinching.any(),
            "frames": simulator.render(),
            "home": arm.HOME_RAD,
        }
        send(connection, answer)


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])), sys.argv[2])
    except (EOFError, ConnectionError):
        os._exit(0)
