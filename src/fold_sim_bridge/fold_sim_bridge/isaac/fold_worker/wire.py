"""A message is a flat dictionary of arrays, numbers and strings, in NumPy's own file format."""

import io
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

import numpy as np


def send(connection: Connection, message: Mapping[str, Any]) -> None:
    np.savez(packed := io.BytesIO(), **message)
    connection.send_bytes(packed.getbuffer())


def receive(connection: Connection) -> dict[str, Any]:
    with np.load(io.BytesIO(connection.recv_bytes())) as message:
        return {name: value if value.ndim else value.item() for name, value in message.items()}
