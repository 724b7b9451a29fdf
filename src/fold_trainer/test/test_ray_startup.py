"""A local Ray that misses its own start-up deadline is started again."""

import os

import psutil
import pytest

from fold_core.errors import FoldbotError
from fold_trainer.flywheel import fleet

GCS_TIMEOUT_VARIABLE = "RAY_gcs_server_port_wait_time_s"


@pytest.fixture(autouse=True)
def _expire_the_startup_deadline(monkeypatch):
    monkeypatch.setenv(GCS_TIMEOUT_VARIABLE, "0")


def list_gcs_servers():
    return [child for child in psutil.Process().children() if child.name() == "gcs_server"]


def test_startup_survives_one_timeout_and_slow_agents(monkeypatch, tmp_path):
    delay_agents = "import sys, time\nif 'agent' in ' '.join(sys.orig_argv[:3]): time.sleep(60)\n"
    (tmp_path / "sitecustomize.py").write_text(delay_agents)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(
        fleet._log, "warning", lambda _: monkeypatch.setenv(GCS_TIMEOUT_VARIABLE, "300")
    )

    ray = fleet._start_ray(None, 1, 0)

    try:
        assert ray.get(ray.put("value")) == "value"
        assert len(list_gcs_servers()) == 1
    finally:
        ray.shutdown()


def test_repeated_timeouts_are_explained_and_leave_no_process():
    with pytest.raises(FoldbotError, match=r"local Ray did not start.*load average"):
        fleet._start_ray(None, 1, 0)

    assert not list_gcs_servers()
