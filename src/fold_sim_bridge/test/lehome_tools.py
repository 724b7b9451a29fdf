"""A LeHome installation for tests: the real worker in Python 3.11, on a stand-in environment."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from fold_core.garments import GARMENT_TYPES

HERE = Path(__file__).resolve().parent
PYTHON = HERE.parents[2] / ".foldbot/worker/bin/python"
REGISTER = """
import gymnasium
import pynput  # as lehome.devices does, whatever LEHOME_DISABLE_KEYBOARD says
gymnasium.register(
    "LeHome-BiSO101-Direct-Garment-v2", "lehome_stand_in:Environment", disable_env_checker=True
)"""
PACKAGES = {
    "isaacsim/__init__.py": "",
    "isaaclab/app.py": "def AppLauncher(launcher_args): assert launcher_args['enable_cameras']",
    "isaaclab_tasks/utils.py": "from lehome_stand_in import parse_env_cfg",
    "lehome/tasks/bedroom.py": REGISTER,
}


def install(root, patch):
    if not PYTHON.exists():
        pytest.skip("set-up found no Python 3.11")
    files = PACKAGES | {"world.json": json.dumps([sys.executable, os.environ["PYTHONPATH"]])}
    for kind in (each.title() for each in GARMENT_TYPES):
        names = [f"{kind}_Seen_{n}" for n in range(10)] + [f"{kind}_Unseen_{n}" for n in range(2)]
        files[f"Assets/objects/Challenge_Garment/Release/{kind}/{kind}.txt"] = "\n".join(names)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name in ("lehome_stand_in.py", "mujoco_world.py"):
        shutil.copy(HERE / name, root)
    Image.new("RGB", (16, 16), "navy").save(root / "own.png")
    patch.setenv("FOLDBOT_LEHOME", str(root))
    patch.setenv("FOLDBOT_ISAAC_PYTHON", str(PYTHON))
    return root
