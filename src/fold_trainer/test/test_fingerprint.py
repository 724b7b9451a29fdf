"""Fingerprints and the frame cache follow content, not paths or dates."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from bag_tools import station_episode
from safetensors.numpy import save_file

from fold_core import fingerprint
from fold_core.files import replacing
from fold_core.fingerprint import fingerprint_episodes, fingerprint_file
from fold_core.name_map import NameMap
from fold_dagger.bag_episodes import write_episode
from fold_trainer.dataset_writer import DatasetWriter, EncodedEpisode
from fold_trainer.frames import Reel, cache
from fold_trainer.recordings import open_episodes
from fold_trainer.workers import Crew

EPISODE = station_episode(4)


def write_dataset(episode, path):
    DatasetWriter(path, {}).append(EncodedEpisode.encode(episode))


def fill_frames(episode, level):
    return replace(episode, frames=[[np.full((24, 32, 3), level, np.uint8)] * 3] * len(episode))


def fingerprint_source(path):
    return fingerprint_episodes(open_episodes(path, NameMap()))


def read_cached_frame(path):
    [episode] = open_episodes(path, NameMap())
    reel = Reel(episode, np.arange(len(episode)), (24, 32))
    cache([reel], Crew(1))
    pixels = np.empty(reel.shape[1:], np.uint8)
    assert reel.read(0, pixels)
    return pixels


@pytest.mark.parametrize("write", [write_episode, write_dataset])
def test_fingerprint_survives_a_copy(tmp_path, write):
    write(EPISODE, tmp_path / "source")
    shutil.copytree(tmp_path / "source", tmp_path / "copy", copy_function=shutil.copy)

    assert fingerprint_source(tmp_path / "copy") == fingerprint_source(tmp_path / "source")


@pytest.mark.parametrize("write", [write_episode, write_dataset])
@pytest.mark.parametrize(
    "changed_episode",
    [
        fill_frames(EPISODE, 9),
        replace(EPISODE, actions_rad=EPISODE.actions_rad + 0.01),
        replace(EPISODE, outcome=EPISODE.outcome.model_copy(update={"success": False})),
    ],
    ids=["frames", "actions", "outcome"],
)
def test_fingerprint_changes_with_content(tmp_path, write, changed_episode):
    write(EPISODE, tmp_path / "original")
    write(changed_episode, tmp_path / "changed")

    assert fingerprint_source(tmp_path / "changed") != fingerprint_source(tmp_path / "original")


def test_frame_cache_misses_after_a_bag_is_overwritten_in_place(tmp_path):
    write_episode(fill_frames(EPISODE, 10), tmp_path / "first/bag")
    write_episode(fill_frames(EPISODE, 200), tmp_path / "second/bag")
    assert read_cached_frame(tmp_path / "first/bag").max() == 10

    for file in (tmp_path / "second/bag").iterdir():
        shutil.copy2(file, tmp_path / "first/bag")

    assert read_cached_frame(tmp_path / "first/bag").min() == 200


def test_cached_file_fingerprint_expires_when_size_and_mtime_are_preserved(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "_MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(fingerprint, "_TIMESTAMP_RESOLUTION_NS", 0)
    path = tmp_path / "file"
    path.write_bytes(b"old")
    status = path.stat()
    old_fingerprint = fingerprint_file(path)

    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(b"new")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert fingerprint_file(path) != old_fingerprint


def test_safetensors_file_gets_the_same_mode_as_any_new_file(tmp_path):
    (tmp_path / "plain").touch()

    with replacing(tmp_path / "model.safetensors") as draft:
        save_file({"weight": np.zeros(1)}, draft)

    assert (tmp_path / "model.safetensors").stat().st_mode == (tmp_path / "plain").stat().st_mode
