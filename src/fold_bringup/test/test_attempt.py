"""An attempt against a real action server, with a policy that is late and a date that jumps."""

import time

import numpy as np
import pytest
import rclpy
from graph_tools import listen, spin_for, spin_until
from rclpy.action import ActionServer
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future

from fold_core import topics
from fold_core.arm import HOME_RAD
from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import Knobs
from fold_core.planning import Plan, Prediction
from fold_core.robot import Observation
from fold_msgs.action import PlanChunk
from fold_msgs.msg import Chunk
from fold_policy.execution import ChunkExecutor
from fold_policy.nodes.attempt import Attempt, Brief, Wires
from fold_policy.nodes.planner import Planner
from fold_ros import messages
from fold_ros.observations import Tick

PIXELS = np.tile(np.array([200, 90, 30], np.uint8), (48, 64, 1))


def tick():
    return Tick(Observation([PIXELS] * 3, HOME_RAD), *[time.time_ns()] * 2, None)


@pytest.fixture
def attempt(probe):
    wires = Wires(probe, Planner(probe, is_remote=True), dagger=False)
    chunks = ChunkExecutor(dict.fromkeys(GARMENT_TYPES, Knobs()), 30, 30)
    return Attempt(wires, chunks, Brief(0, 30, 0, False, True, (), {}, lambda _: None), Future())


def test_a_late_remote_policy_is_asked_again_in_jpeg_and_its_old_answer_ignored(probe, attempt):
    goals, late = [], Future(executor=rclpy.get_global_executor())

    async def serve(goal):
        goals.append(goal.request)
        offset_rad = await late if len(goals) == 1 else 0.1
        goal.succeed()
        said = Prediction(GARMENT_TYPES[0], 0.5, 0.5)
        plan = Plan(np.tile(HOME_RAD + offset_rad, (30, 1)), said)
        return messages.result_message(plan, messages.header(0))

    def play_until(condition):
        spin_until(probe, lambda: attempt.observe(tick()) or spin_for(probe, 0.03) or condition())

    ActionServer(
        probe, PlanChunk, topics.PLAN_CHUNK, serve, callback_group=ReentrantCallbackGroup()
    )
    chunks = listen(probe, topics.CHUNK, Chunk)
    play_until(lambda: attempt.chunks.has_chunk)
    late.set_result(-1)
    play_until(lambda: len(goals) > 4)
    offsets_rad = np.reshape([each.targets_rad for each in chunks], (-1, 12)) - HOME_RAD
    np.testing.assert_allclose(offsets_rad, 0.1)
    assert not goals[0].images[0].data
    assert abs(messages.request_of(goals[0]).observation.images[2] - PIXELS.astype(int)).max() <= 2


@pytest.mark.parametrize("jump_s", [-3600, 3600])
def test_a_jump_of_the_date_ends_it_before_another_command(attempt, monkeypatch, jump_s):
    attempt.observe(tick())
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda before=time.time: before() + jump_s)
        attempt.observe(tick())
    assert (attempt.ended.result().ending, attempt.ended.result().ticks) == ("the clock jumped", 1)
