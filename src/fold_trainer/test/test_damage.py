"""Every stored file, damaged in many ways: it still opens, or foldbot says what is wrong."""

import copy
import json
import shutil

import pytest
import yaml
from bag_tools import station_episode

from fold_core.errors import FoldbotError
from fold_core.name_map import NameMap
from fold_dagger.bag_episodes import write_episode
from fold_policy import sources
from fold_trainer.dataset_writer import DatasetWriter, EncodedEpisode
from fold_trainer.flywheel import versions
from fold_trainer.flywheel.settings import PRESETS
from fold_trainer.flywheel.store import FolderStore
from fold_trainer.summaries import describe

STRANGE = (None, "../../x{file_index:9999999999d}", -1, 10**12, [], {"a": [1]})


def with_one_value_changed(content, depth):
    keys = range(len(content))[:1] if isinstance(content, list) else list(content)
    for key in keys:
        inner = content[key]
        is_nested = depth and isinstance(inner, dict | list)
        for value in (*STRANGE, *(with_one_value_changed(inner, depth - 1) if is_nested else ())):
            changed = copy.copy(content)
            changed[key] = value
            yield changed


def damaged(path, depth):
    whole = path.read_bytes()
    middle = len(whole) // 2
    yield from (b"", whole[:middle], b"<html>\xff", b"[]", whole[:middle] + whole[middle + 9 :])
    if path.suffix in (".json", ".yaml"):
        yield b"[" * 3000
        for changed in with_one_value_changed(yaml.safe_load(whole), depth):
            yield json.dumps(changed).encode()


def check(root, read, depth, pattern="*.*"):
    read(root)
    refused, crashes = 0, {}
    for path in [each for each in sorted(root.rglob(pattern)) if each.is_file()]:
        whole = path.read_bytes()
        for content in [*damaged(path, depth), None]:
            path.unlink() if content is None else path.write_bytes(content)
            try:
                read(root)
            except FoldbotError:
                refused += 1
            except Exception as error:  # noqa: BLE001 (so that one run lists them all)
                crashes[path.name, repr(error)[:100]] = content and content[:50]
        path.write_bytes(whole)
    assert not crashes, "\n".join(map(str, crashes.items()))
    assert refused > 5


def inspect(root):
    list(describe(root, NameMap(), 1))


def test_a_bag(tmp_path):
    write_episode(station_episode(5), tmp_path / "bag")
    check(tmp_path / "bag", inspect, 1)


def test_a_dataset(tmp_path):
    DatasetWriter(tmp_path, {}).append(EncodedEpisode.encode(station_episode(5)))
    check(tmp_path, inspect, 1)


def test_a_checkpoint(tiny_checkpoint, tmp_path):
    shutil.copytree(tiny_checkpoint, tmp_path, dirs_exist_ok=True)
    check(tmp_path, lambda root: sources.load(sources.resolve(str(root)), device="cpu"), 1)


@pytest.mark.parametrize("name", ["latest.json", "ledger.json"])
def test_a_store(tiny_checkpoint, tmp_path, name):
    versions.begin(store := FolderStore(tmp_path), tiny_checkpoint, PRESETS["small"])
    check(tmp_path, lambda _: versions.latest_ledger(store), 0, name)
