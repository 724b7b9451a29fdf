"""Typed settings: YAML or JSON in, frozen models out, and mistakes named precisely."""

import difflib
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
import yaml

from fold_core.errors import FoldbotError
from fold_core.files import read_bytes

_MOST_YAML_MB, _MOST_VALUES = 1, 1_000_000

type Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class Config(pydantic.BaseModel):
    """Base of every settings model. Unknown keys are refused, with the nearest valid name."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suggest(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key in values.keys() - cls.model_fields.keys():
                nearest = difflib.get_close_matches(str(key).lower(), cls.model_fields, 1, cutoff=0)
                raise ValueError(f"unknown key '{key}'; did you mean '{nearest[0]}'?")
        return values

    @classmethod
    def parse(cls, values: Any, source: object) -> Self:
        """Validate `values`. An error begins with `source`, and names each key at fault."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise FoldbotError(f"{source}: {describe(error)}") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_yaml(path), path)

    def updated(self, changes: Mapping[str, Any], source: object) -> Self:
        """A validated copy with `changes` merged in, at any depth."""
        return self.parse(_merged(self.model_dump(mode="json"), changes), source)


def describe(error: pydantic.ValidationError) -> str:
    """The first few faults on one line, each led by the key that it concerns."""
    faults = [
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in error.errors(include_input=False)[:5]
    ]
    return "; ".join(fault.removeprefix(": ") for fault in faults)


def _merged(base: Any, changes: Any) -> Any:
    if isinstance(base, Mapping) and isinstance(changes, Mapping):
        return {**base, **{key: _merged(base.get(key), value) for key, value in changes.items()}}
    return changes


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys and silently drop the first."""
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is set twice", key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        """A few lines of aliases can stand for billions of values."""
        if _count_values(node, {}) > _MOST_VALUES:
            raise yaml.YAMLError(f"its aliases come to over {_MOST_VALUES} values")
        return super().construct_document(node)


def _count_values(node: yaml.Node, counted: dict[int, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in counted:
        inner = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        counted[id(node)] = 1 + sum(_count_values(each, counted) for each in inner)
    return counted[id(node)]


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    """YAML 1.1 reads 0123 as octal, which would quietly change a serial number."""
    return str(node.value) if re.match(r"0\d", node.value) else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _integer)


def read_yaml(path: Path) -> Any:
    """The content of a YAML or JSON file. An empty file sets nothing."""
    try:
        # As bytes, PyYAML honours byte-order marks.
        content = yaml.load(read_bytes(path.expanduser(), _MOST_YAML_MB), _Loader)
    except OSError as error:
        raise FoldbotError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise FoldbotError(f"{path} is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:  # such as a date with no such month
        cause = str(error).replace('in "<byte string>",', "at")
        raise FoldbotError(f"{path} is not valid YAML: {cause}") from None
    return {} if content is None else content
