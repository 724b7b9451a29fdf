"""Times a policy of random weights through `foldbot serve` and through the policy node.

Each is timed from its launch to its first plan, and then from three 640x480 frames in the client
to a plain chunk in the client.
"""

import argparse
import base64
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from fold_bringup.bench.inference import request_with
from fold_bringup.bench.trial import median_s
from fold_bringup.bench.weights import save_random_checkpoint
from fold_bringup.isolation import enter_private_domain
from fold_core.files import write_json
from fold_core.knobs import Knobs
from fold_core.robot import Observation
from fold_policy.architecture import PRESETS
from fold_policy.images import letterbox

REPEATS = 50
STARTUP_TIMEOUT_S = 300
REQUEST = request_with(Knobs())


@contextmanager
def start_python(*arguments):
    command = [sys.executable, "-P", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def encode_challenge_request():
    body = {"observation.state": REQUEST.observation.joints_rad.tolist()}
    for camera, image in zip(("top", "left", "right"), REQUEST.observation.images, strict=True):
        frame = {"base64": base64.b64encode(image).decode(), "shape": image.shape, "dtype": "uint8"}
        body[f"observation.images.{camera}_rgb"] = frame
    return json.dumps(body).encode()


def time_server(checkpoint, compiled):
    body = encode_challenge_request()
    options = "--checkpoint", checkpoint, "--port", 0, "--set", "euler_steps=10"
    options += "--set", f"compiled={compiled}"
    started_s = time.perf_counter()
    with start_python("-m", "fold_bringup", "serve", *options) as server:
        port = int(server.stdout.readline().rpartition(":")[2])
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:

            def plan():
                connection.request("POST", "/infer", body, {"Content-Type": "application/json"})
                assert json.load(connection.getresponse())["actions"]

            plan()
            first_plan_s = time.perf_counter() - started_s
            return {"first_plan_s": first_plan_s, "plan_s": median_s(plan, REPEATS)}


def time_node(checkpoint, compiled, image_size):
    import rclpy
    from rclpy.action import ActionClient
    from rclpy.experimental import EventsExecutor

    from fold_core import topics
    from fold_msgs.action import PlanChunk
    from fold_ros import messages

    enter_private_domain()
    profile = Path(__file__).resolve().parents[1] / "config/fastdds_loopback.xml"
    os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(profile)
    rclpy.init()
    node = rclpy.create_node("client")
    client = ActionClient(node, PlanChunk, topics.PLAN_CHUNK)
    executor = EventsExecutor()
    executor.add_node(node)

    def wait_for(future):
        executor.spin_until_future_complete(future, timeout_sec=10)
        return future.result()

    def plan():
        """Resize first, as the executor does."""
        images = [letterbox(image, image_size) for image in REQUEST.observation.images]
        request = replace(REQUEST, observation=Observation(images, REQUEST.observation.joints_rad))
        goal = wait_for(client.send_goal_async(messages.goal_message(request, messages.header(0))))
        assert not wait_for(goal.get_result_async()).result.error

    program = "from fold_policy.nodes.policy import main; main()"
    options = "--ros-args", "-p", f"checkpoint:={checkpoint}"
    options += "-p", f"set:=compiled={compiled}"
    started_s = time.perf_counter()
    with start_python("-c", program, *options):
        assert client.wait_for_server(STARTUP_TIMEOUT_S)
        plan()
        first_plan_s = time.perf_counter() - started_s
        figures = {"first_plan_s": first_plan_s, "plan_s": median_s(plan, REPEATS)}
    node.destroy_node()
    rclpy.shutdown()
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--preset", default="full", choices=PRESETS)
    parser.add_argument("--compiled", default="true", choices=["true", "false", "triton"])
    parser.add_argument("--no-ros", action="store_true", help="time only the server")
    arguments = parser.parse_args()
    architecture = PRESETS[arguments.preset]
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    result = {"preset": arguments.preset, "device": device, "compiled": arguments.compiled}
    with tempfile.TemporaryDirectory() as checkpoint:
        save_random_checkpoint(Path(checkpoint), architecture, halved=True)
        result["serve"] = time_server(checkpoint, arguments.compiled)
        if not arguments.no_ros:
            result["node"] = time_node(checkpoint, arguments.compiled, architecture.vision.image)
    write_json(arguments.output_directory / "result.json", result)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
