"""What others' tools go by: each package's manifest, and the viewers' layouts."""

import ast
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from ament_index_python import get_packages_with_prefixes
from rosidl_runtime_py.utilities import get_message

from fold_core import topics
from fold_dagger.message_types import RECORDED

SOURCES = Path(__file__).resolve().parents[2]


def imported(package):
    trees = (ast.parse(path.read_bytes()) for path in (package / package.name).rglob("*.py"))
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("name", sorted(path.parent.name for path in SOURCES.glob("*/setup.py")))
def test_a_manifest_names_every_ros_package_that_is_imported(name):
    ros = get_packages_with_prefixes().keys() - {name}
    manifest = ElementTree.parse(SOURCES / name / "package.xml")
    declared = {each.text for each in manifest.iter("exec_depend")}
    assert set(imported(SOURCES / name)) & ros - declared == set()


def test_the_viewers_layouts_name_topics_and_fields_that_exist():
    config = SOURCES.parent / "config"
    displays = yaml.safe_load((config / "foldbot.rviz").read_bytes())["Visualization Manager"]
    shown = [each.get("Topic") or each["Description Topic"] for each in displays["Displays"][1:]]
    assert [each["Value"] for each in shown] == [topics.ROBOT_DESCRIPTION, *topics.IMAGES]
    paths = re.findall(r'"/([\w/]+)\.?(\w*)', (config / "foxglove.json").read_text())
    assert len(paths) == 8
    for topic, field in paths:
        assert hasattr(get_message(RECORDED[topic]), field or "data")
