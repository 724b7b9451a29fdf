"""`foldbot serve`, as a process, spoken to as the challenge's evaluator speaks."""

import asyncio
import base64
import json
import subprocess
import sys
import urllib.error
import urllib.request
from unittest.mock import AsyncMock, Mock

import numpy as np
import pytest

from fold_core.arm import HOME_RAD
from fold_core.robot import Observation
from fold_policy.execution import ChunkExecutor
from fold_policy.policy import Policy
from fold_policy.server import application

OVERRIDES = ["execute_steps=3", "guidance_scale=2", "candidates=2"]
IMAGES = np.random.default_rng(0).integers(256, size=(3, 480, 640, 3), dtype=np.uint8)
TOP = "observation.images.top_rgb"


def packed(array):
    return {
        "base64": base64.b64encode(array).decode(),
        "shape": array.shape,
        "dtype": str(array.dtype),
    }


def observation(state=HOME_RAD):
    cameras = zip(("top", "left", "right"), IMAGES, strict=True)
    return {
        "observation.state": state.tolist(),
        "action": [0] * 12,
        "observation.top_depth": packed(np.zeros((480, 640), np.uint16)),
        **{f"observation.images.{name}_rgb": packed(image) for name, image in cameras},
    }


@pytest.fixture(scope="module")
def post(tiny_checkpoint):
    command = [sys.executable, "-m", "fold_bringup", "serve", "--port", "0", "--device", "cpu"]
    command += [f"--checkpoint={tiny_checkpoint}", *(f"--set={each}" for each in OVERRIDES)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")

        def post(path, content, content_type="application/json"):
            body = content if isinstance(content, bytes) else json.dumps(content).encode()
            request = urllib.request.Request(url + path, body, {"Content-Type": content_type})
            try:
                with urllib.request.urlopen(request, timeout=60) as reply:
                    return reply.status, json.load(reply)
            except urllib.error.HTTPError as error:
                with error:
                    return error.code, json.load(error)

        yield post
        server.terminate()


def test_it_plays_what_the_executor_would_and_starts_afresh_on_reset(post, tiny_checkpoint):
    policy = Policy.load(tiny_checkpoint, OVERRIDES, "cpu")
    for _ in range(2):
        assert post("/reset", {}) == post("/reset", {}) == (200, {"status": "ok"})
        executor, state, lengths = ChunkExecutor(policy.card.knobs, 30, 30), HOME_RAD, []
        for _ in range(7):
            actions = post("/infer", observation(state))[1]["actions"]
            executor.plan_blocking(
                policy.plan, lambda state=state: Observation(list(IMAGES), state)
            )
            np.testing.assert_allclose(
                actions, [executor.command(state) for _ in actions], atol=1e-5
            )
            state = np.array(actions[-1])
            lengths.append(len(actions))
        assert lengths == [5, 5, 5, 5, 5, 3, 3]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("observation.state", [0] * 11),
        ("observation.state", [float("nan")] * 12),
        ("observation.state", [90] * 12),
        ("observation.state", "0"),
        (TOP, None),
        (TOP, packed(np.zeros((4, 4, 3), np.float32))),
        (TOP, packed(np.zeros((4, 4), np.uint8))),
        (TOP, {"base64": "AAAA", "shape": [4, 4, 3], "dtype": "uint8"}),
        (TOP, {"base64": "!", "shape": [1, 1, 3], "dtype": "uint8"}),
        (TOP, {"base64": "", "shape": [10**9, 10**9, 3], "dtype": "uint8"}),
    ],
)
def test_a_malformed_field_is_named(post, field, value):
    status, reply = post("/infer", observation() | {field: value})
    assert status == 422
    assert reply["error"].startswith(field)


@pytest.mark.parametrize(
    ("request_", "status", "word"),
    [
        (("/infer", b"{"), 422, "JSON"),
        (("/infer", b"[" * 100_000), 422, "JSON"),
        (("/infer", {}), 422, "observation.state"),
        (("/infer", b" " * 40_000_000), 413, "body"),
        (("/reset", b"{}", "text/plain"), 415, "Content-Type"),
        (("/other", {}), 404, "Not Found"),
    ],
    ids=["cut", "nested", "empty", "oversized", "not JSON", "unknown path"],
)
def test_a_bad_request_is_refused_and_the_server_lives_on(post, request_, status, word):
    code, reply = post(*request_)
    assert code == status
    assert word in reply["error"]
    assert post("/infer", observation())[0] == 200


def test_client_that_disconnects_during_its_request_raises_nothing():
    events = [
        {"type": "http.request", "body": b"{", "more_body": True},
        {"type": "http.disconnect"},
    ]
    scope = {"type": "http", "method": "POST", "path": "/infer", "headers": []}
    send = AsyncMock()

    asyncio.run(application(Mock())(scope, AsyncMock(side_effect=events), send))

    assert send.await_args_list[0].args[0]["status"] == 400
