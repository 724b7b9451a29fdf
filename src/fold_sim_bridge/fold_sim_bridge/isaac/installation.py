"""Where the LeHome challenge is installed on this machine, and whether that can work."""

import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType

_GARMENTS = "Assets/objects/Challenge_Garment/Release"
_HOW = "docs/isaac.md says how. Without Isaac, use the robot `mujoco`"
_WARP_PIN = "warp-lang==1.12.1"  # later releases lack modules that Isaac Sim 5.1 imports
_MAX_WARP_VERSION = [1, 12]
_PRINT_INSTALLATION = """
import importlib.metadata, importlib.util, json, sys
modules = "isaacsim", "isaaclab", "lehome"
print(json.dumps({
    "python": "%d.%d" % sys.version_info[:2],
    "missing": [name for name in modules if not importlib.util.find_spec(name)],
    "warp": next((d.version for d in importlib.metadata.distributions(name="warp-lang")), None),
}))"""


@dataclass(frozen=True)
class Installation:
    root: Path  # a clone of lehome-official/lehome-challenge
    python: Path

    @classmethod
    def here(cls) -> Self:
        root = (
            Path(os.environ.get("FOLDBOT_LEHOME") or "~/lehome-challenge").expanduser().absolute()
        )
        python = os.environ.get("FOLDBOT_ISAAC_PYTHON") or root / ".venv/bin/python"
        return cls(root, Path(python).expanduser().absolute())

    def check(self) -> None:
        """In a moment: Isaac itself takes minutes to start."""
        if not (self.root.is_dir() and os.access(self.python, os.X_OK)):
            raise FoldbotError(
                f"Isaac Sim is not installed: there is no {self.python}. Install "
                "lehome-official/lehome-challenge (Python 3.11, Isaac Sim 5.1, Isaac Lab, an RTX "
                f"card), and set FOLDBOT_LEHOME to its folder. {_HOW}"
            )
        probe = subprocess.run(
            [self.python, "-c", _PRINT_INSTALLATION],
            cwd=self.root,
            env=self.variables(),
            capture_output=True,
            text=True,
        )
        if probe.returncode:
            raise FoldbotError(f"{self.python} does not run: {probe.stderr.strip()}")
        found = json.loads(probe.stdout.splitlines()[-1])
        version = found["python"]
        if version != "3.11":
            raise FoldbotError(
                f"{self.python} is Python {version}, and Isaac Sim 5.1 needs 3.11. It cannot "
                f"share ROS's interpreter, and has no need to: give it one of its own. {_HOW}"
            )
        if found["missing"]:
            raise FoldbotError(f"{self.python} lacks {', '.join(found['missing'])}. {_HOW}")
        if found["warp"] and list(map(int, found["warp"].split(".")[:2])) > _MAX_WARP_VERSION:
            raise FoldbotError(
                f"{self.python} has warp-lang {found['warp']}, which Isaac Sim 5.1 cannot import. "
                f"Run: uv pip install --python {shlex.quote(str(self.python))} {_WARP_PIN}"
            )
        if not (self.root / _GARMENTS).is_dir():
            raise FoldbotError(
                f"{self.root} has no {_GARMENTS}. In that folder, run: "
                "hf download lehome/asset_challenge --repo-type dataset --local-dir Assets"
            )

    def garments(self, garment_type: GarmentType) -> list[str]:
        """Those that the challenge scores on, in its order."""
        path = self.root / _GARMENTS / garment_type.title() / f"{garment_type.title()}.txt"
        try:
            return path.read_text("utf-8-sig").split()
        except OSError as error:
            raise FoldbotError(f"cannot read {path}: {error.strerror}") from None

    def variables(self) -> dict[str, str]:
        """Ours, less all that would lead Isaac to libraries built for our Python and our ROS."""
        ros = tuple(filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(":")))
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        ours = ("PYTHON", "AMENT_", "ROS_", "VIRTUAL_ENV", "OMP_NUM_THREADS")
        return {name: value for name, value in os.environ.items() if not name.startswith(ours)} | {
            "LD_LIBRARY_PATH": ":".join(p for p in libraries if p and not p.startswith(ros)),
            "PYTHONPATH": str(Path(__file__).resolve().parent),  # for fold_worker
            "LEHOME_DISABLE_KEYBOARD": "1",
            "PYNPUT_BACKEND": "dummy",  # LeHome imports pynput, whose default needs an X display
        }
