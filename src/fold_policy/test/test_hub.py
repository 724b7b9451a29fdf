"""Pushing and fetching checkpoints, with the real Hub client against a stand-in on loopback."""

import os
import subprocess
import sys
from unittest import mock

import pytest
import random_orbax
from hub_stand_in import Repository, serving

from fold_core.errors import FoldbotError
from fold_policy.hub import local_folder

RESOLVE = "from fold_policy import sources; import sys; print(sources.resolve(sys.argv[1]))"
POLICY = "model", "owner/policy"


@pytest.fixture
def hub(tmp_path):
    with serving() as server:
        settings = {
            "HF_ENDPOINT": server.url,
            "HF_HOME": str(tmp_path / "hf"),
            "HF_TOKEN": "hf_test",
        }

        def python(*words, **more):
            variables = os.environ | settings | {"HF_HUB_DISABLE_XET": "1"} | more
            return subprocess.run(
                [sys.executable, *words], env=variables, capture_output=True, text=True
            )

        server.python = python
        yield server


def test_a_pushed_checkpoint_is_private_has_a_card_and_comes_back_whole(hub, tiny_checkpoint):
    pushed = hub.python("-m", "fold_bringup", "push", str(tiny_checkpoint), "owner/policy")
    assert pushed.returncode == 0, pushed.stderr
    assert hub.repositories[POLICY].private
    assert b"--checkpoint owner/policy" in hub.repositories[POLICY].files["README.md"]
    folder = hub.python("-c", RESOLVE, "owner/policy").stdout.strip()
    for path in tiny_checkpoint.iterdir():
        with open(f"{folder}/{path.name}", "rb") as file:
            assert file.read() == path.read_bytes()
    assert hub.python("-c", RESOLVE, "owner/policy", HF_HUB_OFFLINE="1").stdout.strip() == folder


def test_an_orbax_repository_is_fetched_without_its_training_state(hub, tiny, tmp_path):
    source = tmp_path / "orbax"
    random_orbax.write(source, random_orbax.shapes_of(tiny))
    wanted = {str(p.relative_to(source)): p.read_bytes() for p in source.rglob("*") if p.is_file()}
    files = wanted | {
        "train_state/d/0": b"x",
        "train_state/a.json": b"x",
        "5000/params/d/0": b"x",
    }
    hub.repositories[POLICY] = Repository(files=files)
    resolved = hub.python("-c", RESOLVE, "owner/policy")
    assert resolved.returncode == 0, resolved.stderr
    assert os.path.exists(f"{resolved.stdout.strip()}/policy.json")
    assert hub.fetched == wanted.keys()


def test_an_unknown_repository_gets_a_plain_error(hub):
    failed = hub.python("-m", "fold_bringup", "eval", "--checkpoint", "owner/typo")
    assert failed.returncode == 1
    assert "owner/typo is not a folder, and the Hub did not supply it" in failed.stderr
    assert "Traceback" not in failed.stderr


@pytest.mark.parametrize("error_type", [ConnectionError, TimeoutError, RuntimeError])
def test_interrupted_download_names_the_remedy(monkeypatch, error_type):
    monkeypatch.setattr("huggingface_hub.snapshot_download", mock.Mock(side_effect=error_type()))

    with pytest.raises(FoldbotError, match="Check the network"):
        local_folder("owner/policy")


def test_push_over_the_quota_is_reported_as_that(hub, tiny_checkpoint):
    hub.refusals += [403]
    hub.refusal_message = "Private repository storage limit reached, please upgrade your plan"

    failed = hub.python("-m", "fold_bringup", "push", str(tiny_checkpoint), "owner/policy")

    assert "storage quota" in failed.stderr
