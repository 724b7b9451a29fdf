"""What `preflight` tells `ros2 launch` about one node. It uses only the standard library."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class NodeSpec:
    package: str
    name: str  # of both the executable and the node
    namespace: str  # absolute
    parameters: dict[str, Any]
    default_parameters: dict[str, Any] = field(default_factory=dict)  # params_file overrides these
    remappings: list[tuple[str, str]] = field(default_factory=list)
    temporary_directory: str = ""  # created before the node starts, and removed when it exits
    required_file: str = ""  # the node starts once the emulator has written this file

    @property
    def full_name(self) -> str:
        return f"{self.namespace.rstrip('/')}/{self.name}"
