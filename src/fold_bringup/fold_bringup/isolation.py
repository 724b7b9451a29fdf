"""Keeps graphs apart: one launch for each node name, and a private ROS domain on request.

`ros2 launch` imports this module, so it uses only ROS and the standard library.
"""

import errno
import functools
import hashlib
import os
import socket
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from fold_core.errors import FoldbotError

# The domains whose ports lie outside Linux's ephemeral range, with the rarely used ones first.
_PRIVATE_DOMAIN_IDS = (*range(215, 232), *range(101, 0, -1))
_FIRST_DDS_PORT = 7400
_PORTS_PER_DOMAIN = 250
_DISCOVERY_S = 2.0

_held_locks: list[socket.socket] = []


def _try_lock(key: str) -> bool:
    """Lock `key` until this process exits. Return False if it is locked already.

    The lock is an abstract socket's name, which nothing connects to. Like DDS on loopback, and
    unlike a file, it has the scope of the network namespace, for all users.
    """
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0foldbot-{hashlib.sha256(key.encode()).hexdigest()}")
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    _held_locks.append(lock)
    return True


def get_domain_id() -> int:
    value = os.environ.get("ROS_DOMAIN_ID") or "0"
    if not value.isdecimal():
        raise FoldbotError(f"ROS_DOMAIN_ID is '{value}', but must be a non-negative integer")
    return int(value)


def lock_node_names(full_names: Iterable[str], *, keep_on_exec: bool = False) -> None:
    """Reserve the names in this ROS domain until this process exits, or raise FoldbotError."""
    domain_id = get_domain_id()
    for full_name in sorted(full_names):  # in one order, so that one of two racing launches wins
        if not _try_lock(f"{domain_id}:{full_name}"):
            raise FoldbotError(
                f"another foldbot launch already runs {full_name} in ROS domain {domain_id}. "
                "Stop it, or give this one another namespace:= or ROS_DOMAIN_ID"
            )
        _held_locks[-1].set_inheritable(keep_on_exec)


def discover_node_names(environment: Mapping[str, str]) -> set[str]:
    """Return the full names of the nodes that DDS discovers. `environment` is set first."""
    import rclpy

    os.environ.update(environment)
    context = rclpy.Context()
    context.init()
    node = rclpy.create_node(f"_preflight_{os.getpid()}", context=context)
    time.sleep(_DISCOVERY_S)
    pairs = node.get_node_names_and_namespaces()
    node.destroy_node()
    context.shutdown()
    return {f"{namespace.rstrip('/')}/{name}" for name, namespace in pairs}


def list_active_domain_ids() -> set[int]:
    """Return the domains in whose port range a program on this machine has a UDP socket."""
    rows = Path("/proc/net/udp").read_text().splitlines()[1:]
    ports = (int(row.split()[1].partition(":")[2], 16) for row in rows)
    return {(port - _FIRST_DDS_PORT) // _PORTS_PER_DOMAIN for port in ports}


@functools.cache
def enter_private_domain() -> int:
    """Put this process and its children in an unused ROS domain on loopback. Return its id.

    The domain stays reserved against other callers until this process exits.
    """
    used_ids = list_active_domain_ids() | {get_domain_id()}
    for domain_id in _PRIVATE_DOMAIN_IDS:
        if domain_id not in used_ids and _try_lock(f"domain {domain_id}"):
            break
    else:
        raise FoldbotError("every ROS domain is in use on this machine: stop another ROS program")
    os.environ["ROS_DOMAIN_ID"] = str(domain_id)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):  # these reach other machines
        os.environ.pop(name, None)
    return domain_id
