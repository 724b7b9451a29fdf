"""The LeHome challenge's HTTP protocol: POST /reset and POST /infer.

The evaluator sends no session, type or anchors, so the server holds one attempt's executor.
"""

import socket
from typing import Annotated, Literal, Self

import numpy as np
import pydantic
import uvicorn
from pydantic import Field, FiniteFloat
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from fold_core.config import describe
from fold_core.errors import FoldbotError
from fold_core.pixels import MOST_SIDE_PX
from fold_core.planning import Planner
from fold_core.robot import JOINTS, Observation
from fold_policy.card import Terms
from fold_policy.execution import ChunkExecutor

CHALLENGE_RATE_HZ = 30
MAX_BODY_BYTES = 32 * 2**20  # the evaluator sends 4.5 MB; three 1080p frames are 25 MB
_MAX_DISCARDED_BYTES = 2**30

_Side = Annotated[int, Field(gt=0, le=MOST_SIDE_PX)]
_Angle = Annotated[FiniteFloat, Field(ge=-7, le=7)]  # beyond a full turn, it is not radians


class _Frame(pydantic.BaseModel, val_json_bytes="base64"):
    base64: bytes
    shape: tuple[_Side, _Side, Literal[3]]
    dtype: Literal["uint8"]

    @pydantic.model_validator(mode="after")
    def _fills_its_shape(self) -> Self:
        if len(self.base64) != np.prod(self.shape):
            raise ValueError(f"{len(self.base64)} bytes do not fill the shape {list(self.shape)}")
        return self

    def pixels(self) -> np.ndarray:
        return np.frombuffer(self.base64, np.uint8).reshape(self.shape)


class _Sensed(pydantic.BaseModel):
    """The evaluator also sends depth and its last action, which the policy does not use."""

    state: list[_Angle] = Field(
        alias="observation.state", min_length=len(JOINTS), max_length=len(JOINTS)
    )
    top: _Frame = Field(alias="observation.images.top_rgb")
    left: _Frame = Field(alias="observation.images.left_rgb")
    right: _Frame = Field(alias="observation.images.right_rgb")


class Session:
    def __init__(self, planner: Planner, card: Terms) -> None:
        self._planner, self._card = planner, card
        self.reset()

    def reset(self) -> None:
        self._executor = ChunkExecutor(self._card.knobs, self._card.rate_hz, CHALLENGE_RATE_HZ)

    def infer(self, observation: Observation) -> list[list[float]]:
        """The commands to play before asking again: the evaluator plays every one."""
        self._executor.plan_blocking(self._planner, lambda: observation)
        commands = []
        while not self._executor.due:
            commands.append(self._executor.command(observation.joints_rad).tolist())
        return commands


async def _body(request: Request) -> bytes:
    parts, size = [], 0
    # Hanging up on a client that is still sending would hide the reply from it, so read on a while.
    async for part in request.stream():
        size += len(part)
        if size <= MAX_BODY_BYTES:
            parts.append(part)
        elif size > _MAX_DISCARDED_BYTES:
            break
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"body: larger than {MAX_BODY_BYTES} bytes")
    # A web page can post other types to a loopback port without the browser asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "Content-Type: must be application/json")
    return b"".join(parts)


def application(session: Session) -> Starlette:
    """Handlers do their work on the event loop, so requests are served strictly one at a time."""

    async def reset(request: Request) -> JSONResponse:
        await _body(request)
        session.reset()
        return JSONResponse({"status": "ok"})

    async def infer(request: Request) -> JSONResponse:
        try:
            sensed = _Sensed.model_validate_json(await _body(request))
        except pydantic.ValidationError as error:
            raise HTTPException(422, describe(error)) from None
        images = [frame.pixels() for frame in (sensed.top, sensed.left, sensed.right)]
        try:
            return JSONResponse(
                {"actions": session.infer(Observation(images, np.array(sensed.state)))}
            )
        except FoldbotError as error:
            raise HTTPException(500, str(error)) from None

    async def refuse(_: Request, error: Exception) -> JSONResponse:
        assert isinstance(error, HTTPException)
        return JSONResponse({"error": error.detail}, error.status_code)

    async def ignore_disconnect(_: Request, __: Exception) -> Response:
        return Response(status_code=400)  # nobody receives it

    routes = [Route("/reset", reset, methods=["POST"]), Route("/infer", infer, methods=["POST"])]
    handlers = {HTTPException: refuse, ClientDisconnect: ignore_disconnect}
    return Starlette(routes=routes, exception_handlers=handlers)


def serve(planner: Planner, card: Terms, host: str, port: int) -> None:
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        raise FoldbotError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    print(f"Serving on http://{host}:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(application(Session(planner, card)), log_level="warning")
    uvicorn.Server(config).run([listener])
