import os
import subprocess
import sys
from pathlib import Path

import psutil

from fold_bringup.shared_memory import free_abandoned_segments

NODE = "import rclpy; rclpy.init(); node = rclpy.create_node('idle'); print(flush=True); input()"


def test_a_nodes_segments_are_kept_while_it_lives_and_freed_once_it_is_killed():
    command = [sys.executable, "-c", NODE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        node.stdout.readline()
        opened = [each.path for each in psutil.Process(node.pid).open_files()]
        locks = [Path(each) for each in opened if each.endswith("_el") and "port" not in each]
        files = [*locks, *(Path(str(each).removesuffix("_el")) for each in locks)]
        assert locks
        for lock in locks:
            os.utime(lock, (0, 0))
        free_abandoned_segments()
        assert all(each.exists() for each in files)
        node.kill()
    free_abandoned_segments()
    assert not any(each.exists() for each in files)
