"""Puts into the wheel the files from which `fold_bringup.installed` builds a ROS workspace."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PATTERNS = (
    "pyproject.toml",
    "requirements/*.txt",
    "launch/*.py",
    "config/*.*",
    "src/*/package.xml",
    "src/*/setup.*",
    "src/*/resource/*",
    "src/fold_msgs/**/*.*",
)


class WorkspaceFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for pattern in _PATTERNS:
            for path in Path(self.root).glob(pattern):
                inside = f"fold_bringup/workspace_files/{path.relative_to(self.root)}"
                build_data["force_include"][str(path)] = inside
