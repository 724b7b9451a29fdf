"""Answers calls on a socket, one at a time, until the other end closes it."""

import mmap
import os
import sys
from multiprocessing.connection import Connection

import numpy as np

from . import wire


def main() -> None:
    connection, memory = Connection(int(sys.argv.pop())), int(sys.argv.pop())
    settings = wire.receive(connection)

    from isaaclab.app import AppLauncher

    AppLauncher({"headless": True, "enable_cameras": True, "device": "cpu"})
    from .bedroom import Bedroom  # nothing else of Isaac's can be imported until it runs

    shape = (-1, settings["height"], settings["width"], 3)
    bedroom = Bedroom(np.frombuffer(mmap.mmap(memory, 0), np.uint8).reshape(shape), **settings)
    wire.send(connection, {})
    while True:
        try:
            message = wire.receive(connection)
        except EOFError:
            os._exit(0)  # Isaac's own shutdown can hang, and there is nothing to save
        wire.send(connection, getattr(bedroom, message.pop("call"))(**message) or {})


main()
