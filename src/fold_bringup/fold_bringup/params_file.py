"""Reads a ROS 2 parameter file, and finds the values that it gives each node."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fold_bringup.node_spec import NodeSpec
from fold_core.config import read_yaml
from fold_core.errors import FoldbotError

_PARAMETERS_KEY = "ros__parameters"
_WILDCARD_PATTERNS = {"*": "/[^/]+", "**": "(/[^/]+)*"}


class ParamsFile:
    def __init__(self, path: Path) -> None:
        self.source = f"params_file {path}"
        try:
            content = read_yaml(path)
        except FoldbotError as error:
            raise FoldbotError(f"params_file: {error}") from None
        self._sections = list(self._find_sections(content, ""))

    def get_parameters(self, node: NodeSpec) -> dict[str, Any]:
        """Return the node's values by dotted name. A later section overrides an earlier one.

        As in Nav2, a section's name is relative to the launch's namespace. A full name works too.
        """
        parameters: dict[str, Any] = {}
        for section_name, values in self._sections:
            tokens = filter(None, section_name.split("/"))
            pattern = "".join(_WILDCARD_PATTERNS.get(t, f"/{re.escape(t)}") for t in tokens)
            if re.fullmatch(pattern, f"/{node.name}") or re.fullmatch(pattern, node.full_name):
                parameters.update(self._flatten(values, ""))
        return parameters

    def _find_sections(self, content: Any, name: str) -> Iterator[tuple[str, Mapping[Any, Any]]]:
        if not isinstance(content, Mapping):
            raise FoldbotError(
                f"{self.source}: '{name.lstrip('/') or content}' is not under a node's "
                f"{_PARAMETERS_KEY}. Expected: {{NODE: {{{_PARAMETERS_KEY}: {{NAME: VALUE}}}}}}"
            )
        for key, value in content.items():
            if key != _PARAMETERS_KEY:
                yield from self._find_sections(value, f"{name}/{key}")
            elif name and isinstance(value or {}, Mapping):
                yield name, value or {}
            else:
                raise FoldbotError(
                    f"{self.source}: {_PARAMETERS_KEY} must be a mapping under a node's name or /**"
                )

    def _flatten(self, values: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in values.items():
            name = f"{prefix}{key}"
            items = value if isinstance(value, list) else [value]
            if isinstance(value, Mapping):
                yield from self._flatten(value, f"{name}.")
            elif items and all(isinstance(item, bool | int | float | str) for item in items):
                yield name, value
            else:
                raise FoldbotError(
                    f"{self.source}: {name} is {value!r}, but a parameter must be a boolean, a "
                    "number, a string or a non-empty list of those"
                )
