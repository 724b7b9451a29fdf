import signal
import subprocess
import sys
import time

import pytest

PROGRAM = """
from rclpy.node import Node
from fold_ros.running import run

class IdleNode(Node):
    def destroy_node(self):
        print("destroyed", flush=True)
        super().destroy_node()

def make():
    node = IdleNode("idle")
    print("ready", flush=True)
    return node

run(make)
"""


def test_a_second_ctrl_c_does_not_kill_a_node_before_it_frees_its_shared_memory():
    command = [sys.executable, "-c", PROGRAM]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as node:
        assert node.stdout.readline() == b"ready\n"
        while node.poll() is None:
            node.send_signal(signal.SIGINT)
            time.sleep(0.001)
    assert node.returncode == 0


@pytest.mark.parametrize("exit_signal", [signal.SIGHUP, signal.SIGQUIT])
def test_a_terminals_other_signals_also_destroy_the_node(exit_signal):
    with subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE) as node:
        assert node.stdout.readline() == b"ready\n"
        node.send_signal(exit_signal)
        assert node.stdout.read() == b"destroyed\n"
    assert node.returncode == 0
