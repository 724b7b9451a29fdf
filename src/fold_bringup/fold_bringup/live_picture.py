"""A picture that keeps changing, shown in a browser on loopback. It needs no display of its own."""

import io
import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image

from fold_core.files import replacing


class LivePicture:
    def __init__(self) -> None:
        self._pixels, self._changed = np.zeros((1, 1, 3), np.uint8), threading.Condition()
        path, picture = f"/{secrets.token_urlsafe(8)}", self  # it shows the user's room

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if self.path != path:
                    self.send_error(404)
                    return
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                with suppress(ConnectionError):
                    while True:
                        self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n")
                        self.wfile.write(picture._next_jpeg() + b"\r\n")

            def log_message(self, format: str, *args: object) -> None:
                """Requests are not worth a line in the operator's terminal."""

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{path}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def show(self, pixels: np.ndarray) -> None:
        with self._changed:
            self._pixels = pixels
            self._changed.notify_all()

    @staticmethod
    def save(pixels: np.ndarray, path: Path) -> None:
        with replacing(path) as draft:
            Image.fromarray(pixels).save(draft, "PNG")

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _next_jpeg(self) -> bytes:
        with self._changed:
            self._changed.wait()
        Image.fromarray(self._pixels).save(file := io.BytesIO(), "JPEG", quality=85)
        return file.getvalue()
