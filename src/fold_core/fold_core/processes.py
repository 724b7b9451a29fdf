"""Keeps child processes from outliving a parent that was killed."""

import ctypes
import multiprocessing
from signal import Signals, raise_signal

_PR_SET_PDEATHSIG = 1


def signal_when_orphaned(signal: Signals) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal)
    # Importing torch takes seconds, and the parent may have gone before this was asked for.
    if (parent := multiprocessing.parent_process()) and not parent.is_alive():
        raise_signal(signal)
