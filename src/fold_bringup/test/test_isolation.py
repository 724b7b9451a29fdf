"""One launch for each node name, and private ROS domains."""

import os
import subprocess
import sys

import pytest

from fold_bringup.isolation import list_active_domain_ids, lock_node_names
from fold_bringup.node_spec import NodeSpec
from fold_bringup.preflight import check_names_unused
from fold_core.errors import FoldbotError

HOLD_LOCK = """
from fold_bringup.isolation import lock_node_names
lock_node_names(["/killed/executor"])
print(flush=True)
input()
"""
PRINT_PRIVATE_DOMAIN = """
import os
from fold_bringup.isolation import enter_private_domain
enter_private_domain()
names = "ROS_DOMAIN_ID", "ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_STATIC_PEERS"
print(*map(os.environ.get, names))
"""


def test_a_name_is_locked_until_its_process_dies():
    command = [sys.executable, "-c", HOLD_LOCK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(FoldbotError, match="already runs /killed/executor"):
            lock_node_names(["/killed/executor"])
        lock_node_names(["/killed/policy", "/another/executor"])
        holder.kill()

    lock_node_names(["/killed/executor"])


def test_discovery_finds_a_node_that_holds_no_lock(probe):
    duplicate = NodeSpec("fold_policy", probe.get_name(), "/", {})

    with pytest.raises(FoldbotError, match="/probe already run"):
        check_names_unused([duplicate], {})


def test_a_running_node_makes_its_domain_active(probe):
    assert probe.context.get_domain_id() in list_active_domain_ids()


def test_a_private_domain_is_no_one_elses_and_stays_on_loopback():
    variables = {
        "ROS_DOMAIN_ID": "0",
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",
        "ROS_STATIC_PEERS": "127.0.0.1",
    }
    command = [sys.executable, "-c", PRINT_PRIVATE_DOMAIN]

    output = subprocess.check_output(command, env=os.environ | variables, text=True)

    domain_id, discovery_range, static_peers = output.split()
    assert domain_id not in ("0", os.environ["ROS_DOMAIN_ID"])
    assert discovery_range == "LOCALHOST"
    assert static_peers == "None"
