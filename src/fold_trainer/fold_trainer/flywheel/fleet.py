"""Rollout processes on Ray, under a watchdog."""

import itertools
import logging
import os
import socket
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from fold_core.errors import FoldbotError
from fold_sim_bridge.simulator import SimulatorFaultError
from fold_trainer.flywheel.ledger import Ledger
from fold_trainer.flywheel.stage import Played, Stage, Task

_RESTARTS = 3
_OBJECT_STORE_BYTES = 300 * 2**20  # beside the weights
_STARTUP_ATTEMPTS = 4
_AGENT_PORT_NAMES = (
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)
# Ray's defaults are 30 to 100 s, which a busy machine exceeds.
_STARTUP_TIMEOUTS = {
    "RAY_gcs_server_port_wait_time_s": "300",
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_agent_register_timeout_ms": "600000",
}
_log = logging.getLogger(__name__)


def _start_ray(address: str | None, processes: int, weights_bytes: int) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not address:  # whatever its name says, this is what keeps Ray on loopback
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        for name, value in _STARTUP_TIMEOUTS.items():
            os.environ.setdefault(name, value)
    import ray  # it reads those when it is imported

    if address:
        ray.init(address, logging_level=logging.WARNING)
        return ray
    # Even with the dashboard and statistics off, its API server asks the cloud providers' metadata
    # services where it is, and reports home. No setting prevents that, and we do not need it.
    with mock.patch("ray._private.node.Node.start_api_server", _assign_agent_ports):
        _init_local_ray(ray, processes, _OBJECT_STORE_BYTES + 3 * weights_bytes)
    return ray


def _find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def _assign_agent_ports(node: Any, **_: Any) -> None:
    """Runs before the raylet starts, which aborts unless it knows these ports within 15 s.

    Otherwise Ray's Python agents choose them, and on a busy machine their imports take longer.
    """
    from ray._raylet import persist_port  # type: ignore[attr-defined]

    ports = _find_free_ports(len(_AGENT_PORT_NAMES))
    for name, port in zip(_AGENT_PORT_NAMES, ports, strict=True):
        setattr(node._ray_params, name, port)
        persist_port(node.get_session_dir_path(), node.node_id, name, port)


def _init_local_ray(ray: Any, cpu_count: int, object_store_bytes: int) -> None:
    """Retry, because Ray gives its node 30 s to register and has no setting for that timeout."""
    for attempt in range(1, _STARTUP_ATTEMPTS + 1):
        other_children = set(psutil.Process().children(recursive=True))
        try:
            ray.init(
                "local",
                num_cpus=cpu_count,
                include_dashboard=False,
                object_store_memory=object_store_bytes,
                logging_level=logging.WARNING,
            )
            return
        except Exception as error:  # noqa: BLE001 (that timeout is a plain Exception)
            cause = f"{type(error).__name__}: {error}"
        ray.shutdown()
        # A failed `init` keeps no handle on the processes that it started.
        leaked = set(psutil.Process().children(recursive=True)) - other_children
        for process in leaked:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(leaked, timeout=10)
        if attempt < _STARTUP_ATTEMPTS:
            _log.warning(f"The local Ray did not start ({cause}). Trying again")
    raise FoldbotError(
        f"the local Ray did not start in {_STARTUP_ATTEMPTS} attempts ({cause}). The load average "
        f"is {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores. Nothing is lost: run the command "
        "again when the machine is less busy, or give --ray ADDRESS"
    )


class Fleet:
    def __init__(self, processes: int, device: str, address: str | None = None) -> None:
        self._processes, self._device, self._address = processes, device, address
        self._ray: Any = None
        self._stages: list[Any] = []
        self._version: Path | None = None

    def play(self, tasks: Sequence[Task], version: Path, ledger: Ledger) -> Iterator[Played]:
        """As they finish. A process that dies, diverges or falls silent is replaced."""
        self._load(version, ledger)
        ray, settings = self._ray, ledger.settings
        waiting = deque[tuple[Sequence[Task], int]](
            (some, 0) for some in itertools.batched(tasks, settings.simulators)
        )
        idle, running = (
            list(range(self._processes)),
            dict[Any, tuple[int, Sequence[Task], int, float]](),
        )
        while waiting or running:
            while waiting and idle:
                (some, failures), index = waiting.popleft(), idle.pop()
                deadline_s = time.monotonic() + settings.patience_s
                running[self._stages[index].play.remote(some)] = index, some, failures, deadline_s
            urgent = min(running, key=lambda call: running[call][-1])
            done, _ = ray.wait(
                list(running), timeout=max(0, running[urgent][-1] - time.monotonic())
            )
            call = done[0] if done else urgent
            index, some, failures, _ = running.pop(call)
            idle.append(index)
            try:
                played = self._get(call, timeout_s=None if done else 0)
            except (
                ray.exceptions.GetTimeoutError,
                ray.exceptions.RayActorError,
                SimulatorFaultError,
            ) as error:
                self._replace(index, some, failures, error)
                # One at a time, so that a job that is to blame takes no other down with it.
                waiting.extend(((task,), failures + 1) for task in some if failures < _RESTARTS)
            else:
                yield from played

    def close(self) -> None:
        if self._ray:
            self._ray.shutdown()

    def _replace(self, index: int, some: Sequence[Task], failures: int, error: Exception) -> None:
        cause = f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}"
        if failures == _RESTARTS and not isinstance(error, SimulatorFaultError):
            raise FoldbotError(
                f"seed {some[0][0].seed} failed in {_RESTARTS + 1} rollout processes ({cause}). "
                "If they are only slow, raise patience_s"
            )
        _log.warning(f"Restarting a rollout process. {cause}")
        self._ray.kill(self._stages[index])
        self._stages[index] = self._new_stage()
        self._load_stages([self._stages[index]])

    def _new_stage(self) -> Any:
        gpus = self._ray.cluster_resources().get("GPU", 0) * (self._device != "cpu")
        share = min(1, 1 / -(-self._processes // gpus)) if gpus else 0
        return self._ray.remote(num_cpus=1, num_gpus=share)(Stage).remote(self._device)

    def _load(self, version: Path, ledger: Ledger) -> None:
        if version == self._version:
            return
        files = {path.name: path.read_bytes() for path in version.iterdir() if path.is_file()}
        if self._ray is None:
            self._ray = _start_ray(self._address, self._processes, sum(map(len, files.values())))
            self._stages = [self._new_stage() for _ in range(self._processes)]
        self._loaded, self._version = (self._ray.put(files), ledger.settings, ledger.rates), version
        self._load_stages(self._stages)

    def _load_stages(self, stages: Sequence[Any]) -> None:
        try:
            self._get([stage.load.remote(*self._loaded) for stage in stages])
        except self._ray.exceptions.RayActorError as error:
            raise FoldbotError(
                f"a rollout process died while starting: {str(error).strip().splitlines()[-1]} "
                "Nothing is lost: run the command again, with fewer --workers if memory is short"
            ) from None

    def _get(self, calls: Any, timeout_s: float | None = None) -> Any:
        try:
            return self._ray.get(calls, timeout=timeout_s)
        except FoldbotError as error:  # Ray has wrapped it in a traceback
            raise getattr(error, "cause", error) from None
