"""A camera on loopback, in the format of LeRobot's ZMQ image server."""

import base64
import json

import cv2
import numpy as np
import zmq


class CameraServer:
    def __init__(self, name: str) -> None:
        self.name = name
        self.keep_every = 1  # 0 freezes it; 2 halves its rate
        self._frames = 0
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUB)
        self.address = f"127.0.0.1:{self._socket.bind_to_random_port('tcp://127.0.0.1')}"

    def send(self, pixels: np.ndarray) -> None:
        self._frames += 1
        if self.keep_every and self._frames % self.keep_every == 0:
            # Neither end of that format swaps channels, so RGB goes in and RGB comes out.
            jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
            image = base64.b64encode(jpeg.tobytes()).decode()
            self._socket.send_string(json.dumps({"images": {self.name: image}}))

    def close(self) -> None:
        self._socket.close(linger=0)
