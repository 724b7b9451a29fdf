import subprocess
import sys

SCRIPT = """
import multiprocessing, os, signal
from fold_core.processes import signal_when_orphaned

def child():
    multiprocessing.parent_process().join()
    print("orphaned", flush=True)
    signal_when_orphaned(signal.SIGKILL)
    print("still running", flush=True)

multiprocessing.get_context("fork").Process(target=child).start()
os._exit(0)
"""


def test_a_child_whose_parent_died_while_it_started_does_not_go_on():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout == "orphaned\n"
