"""The embedded simulator: MuJoCo cloth and two SO-101 arms, on a CPU and with no display."""

import os

# MuJoCo and Mesa read these when they are first loaded.
os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.setdefault("LP_NUM_THREADS", "0")  # small frames are quickest drawn in the caller
