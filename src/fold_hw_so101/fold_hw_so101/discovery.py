"""Finds the serial adapters and cameras that are plugged in, and writes a first rig file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fold_core.errors import FoldbotError
from fold_core.files import replacing
from fold_hw_so101.cameras import lerobot_realsense

TEMPLATE = Path(__file__).with_name("rig_template.yaml")


@dataclass(frozen=True)
class Attached:
    """By names that stay the same after a reboot."""

    ports: list[str]
    usb_cameras: list[str]
    realsenses: list[str]  # serial numbers

    @classmethod
    def find(cls, dev: Path = Path("/dev")) -> Self:
        # A RealSense also shows up as video devices, and is better driven by its own library.
        theirs = {path.resolve() for path in dev.glob("v4l/by-id/*RealSense*")}
        # Identical webcams share an id, so go by socket. A kernel may list each under two paths.
        by_device = {
            path.resolve(): path for path in sorted(dev.glob("v4l/by-path/*-video-index0"))
        }
        cameras = [str(path) for device, path in by_device.items() if device not in theirs]
        return cls(
            sorted(map(str, dev.glob("serial/by-id/*"))), cameras, _realsenses() if theirs else []
        )

    def __str__(self) -> str:
        kinds = {
            "serial ports": self.ports,
            "USB cameras": self.usb_cameras,
            "RealSense cameras": self.realsenses,
        }
        return "\n".join(
            f"found {kind}: {', '.join(names) or 'none'}" for kind, names in kinds.items()
        )

    def write_rig(self, path: Path) -> None:
        """Fill the template in the order in which things were found. The rest keeps its blanks."""
        if path.exists():
            raise FoldbotError(f"{path} exists already: edit it, or name another file with --rig")
        text, cameras = TEMPLATE.read_text(), self.realsenses[:1] + self.usb_cameras
        if not self.realsenses:
            text = text.replace("kind: realsense", "kind: usb", 1)
        if len(self.ports) >= 4:
            text = text.replace("#leaders:", "leaders:").replace("\n#  ", "\n  ")
        blanks = ("LEFT_FOLLOWER", "RIGHT_FOLLOWER", "LEFT_LEADER", "RIGHT_LEADER")
        found = dict(zip(blanks, self.ports, strict=False))
        found |= zip(("TOP_CAMERA", "LEFT_CAMERA", "RIGHT_CAMERA"), cameras, strict=False)
        for blank, device in found.items():
            text = text.replace(blank, json.dumps(device))
        with replacing(path) as draft:
            draft.write_text(text)


def _realsenses() -> list[str]:
    return [camera["id"] for camera in lerobot_realsense().RealSenseCamera.find_cameras()]
