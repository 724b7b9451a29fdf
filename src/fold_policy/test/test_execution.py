"""The chunk state machine, driven by planners that follow a known path."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import Knobs
from fold_core.planning import Plan, Prediction
from fold_core.robot import Observation
from fold_policy.execution import MAX_SPEED_RAD_S, ChunkExecutor, GarmentVote, stretch

STEP_RAD = 0.01
TOP_LONG, TOP_SHORT, PANT_LONG, PANT_SHORT = GARMENT_TYPES


def executor_with(robot_hz=30, policy_hz=30, **knobs):
    return ChunkExecutor(dict.fromkeys(GARMENT_TYPES, Knobs(**knobs)), policy_hz, robot_hz)


def ramp(request, garment_type=TOP_LONG):
    """Go on at a constant speed from the measured pose."""
    chunk_rad = request.observation.joints_rad + STEP_RAD * np.arange(1, 31)[:, None]
    return Plan(chunk_rad, Prediction(garment_type, 0.5, 0.5))


def run(executor, ticks, delays=(0,), planner=ramp):
    """A robot that reaches each command at once, and plans that take `delays` ticks in turn."""
    joints_rad, commands, requests, arrival = np.ones(12), [], [], 0
    for tick in range(ticks):
        while executor.due or (executor.planning and tick >= arrival):
            if executor.planning:
                executor.accept(planner(requests[-1][1]))
            else:
                requests.append((tick, executor.request(Observation([], joints_rad))))
                arrival = tick + delays[len(requests) % len(delays)]
        joints_rad = executor.command(joints_rad)
        commands.append(joints_rad[0])
    return np.array(commands), requests


def speeds(commands):
    """From the first movement on."""
    return np.trim_zeros(np.diff(commands, prepend=1), "f")


def test_blocking_execution_is_the_papers():
    commands, requests = run(executor_with(execute_steps=3, anchor_steps=6), 40)
    # One throw-away call, five calls of five steps while the vote is open, then the knob.
    assert [tick for tick, _ in requests] == [0, 0, 5, 10, 15, 20, 25, 28, 31, 34, 37]
    assert len(requests[0][1].anchors_rad) == len(requests[1][1].anchors_rad) == 0
    tick, request = requests[7]
    np.testing.assert_allclose(request.anchors_rad[:, 0], commands[tick : tick + 6])


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.integers(1, 10))
def test_late_plans_are_spliced_with_no_pause_and_no_jump(delays, execute_steps):
    executor = executor_with(execute_steps=execute_steps)
    commands, _ = run(executor, 150, delays)
    np.testing.assert_allclose(speeds(commands), STEP_RAD)
    assert executor.starved_ticks == 0


def test_a_long_execution_length_is_cut_short_rather_than_run_dry():
    executor = executor_with(execute_steps=27)
    run(executor, 200, [6])
    assert executor.starved_ticks == 0


def test_anchors_cover_the_commands_sent_while_the_policy_thinks():
    commands, requests = run(executor_with(anchor_steps=0), 80, [4])
    tick, request = requests[-3]
    np.testing.assert_allclose(request.anchors_rad[:, 0], commands[tick : tick + 5])


@pytest.mark.parametrize("delay", [0, 1, 5])
def test_committed_steps_are_the_commands_sent_before_the_plan_arrives(delay):
    commands, requests = run(executor_with(anchor_steps=12), 80, [delay])

    tick, request = requests[-3]
    committed_rad = request.anchors_rad[: request.committed_steps]
    np.testing.assert_allclose(committed_rad[:, 0], commands[tick : tick + delay])


@pytest.mark.parametrize(("delay", "anchors", "until"), [(0, 12, 0.5), (3, 12, 0.5), (6, 7, 0.2)])
def test_a_late_plan_is_held_firmly_to_the_committed_commands_and_to_no_others(
    delay, anchors, until
):
    _, request = run(executor_with(anchor_steps=12), 80, [delay])[1][-1]
    assert (len(request.anchors_rad), request.knobs.inpaint_until) == (anchors, until)


@given(st.integers(31, 70))
def test_a_very_late_plan_means_holding_then_going_on_from_there(delay):
    executor = executor_with()
    commands, _ = run(executor, 200, [0, 0, 0, delay, *[0] * 50])
    assert executor.starved_ticks == delay - 25
    assert set(speeds(commands).round(9)) == {0, STEP_RAD}


def test_before_the_first_plan_it_holds_the_measured_pose_and_skips_nothing():
    executor = executor_with()
    commands, _ = run(executor, 60, [21])
    assert (commands[:42] == 1).all()
    assert commands[42] == pytest.approx(1 + STEP_RAD)


@given(st.integers(0, 2**32), st.sampled_from([20, 30]), st.integers(0, 40))
def test_no_plan_can_make_the_arms_jump(seed, robot_hz, delay):
    rng = np.random.default_rng(seed)

    def wild(_):
        return Plan(rng.uniform(-3, 3, (30, 12)), Prediction(TOP_LONG, 0, 0))

    commands, _ = run(executor_with(robot_hz, playback_stretch=1.2), 100, [delay, 1], wild)
    assert abs(np.diff(commands, prepend=1)).max() <= MAX_SPEED_RAD_S / robot_hz + 1e-12


@pytest.mark.parametrize(("robot_hz", "policy_hz"), [(20, 30), (30, 20)])
@pytest.mark.parametrize("delay", [0, 2])
def test_another_rate_keeps_the_speed(robot_hz, policy_hz, delay):
    def continue_from_the_anchors(request):
        plan = ramp(request)
        plan.chunk_rad[:] += (
            request.anchors_rad[0] - plan.chunk_rad[0] if len(request.anchors_rad) else 0
        )
        return plan

    commands, _ = run(executor_with(robot_hz, policy_hz), 100, [delay], continue_from_the_anchors)
    np.testing.assert_allclose(speeds(commands)[2:] * robot_hz, STEP_RAD * policy_hz)


def test_playback_stretch_slows_the_arms():
    commands, _ = run(executor_with(execute_steps=10, playback_stretch=1.2), 25 + 48)
    assert commands[-1] - commands[24] == pytest.approx(40 * STEP_RAD)


def test_knobs_follow_the_voted_type_and_can_be_changed_live():
    knobs = dict.fromkeys(GARMENT_TYPES, Knobs()) | {PANT_SHORT: Knobs(candidates=3)}
    executor = ChunkExecutor(knobs, 30, 30)
    _, requests = run(executor, 10, planner=lambda request: ramp(request, PANT_SHORT))
    assert [request.knobs.candidates for _, request in requests] == [1, 3, 3]
    knobs[PANT_SHORT] = Knobs(candidates=2)
    assert executor.request(requests[0][1].observation).knobs.candidates == 2


def test_the_vote_ignores_the_first_guess_breaks_ties_by_order_and_then_freezes():
    vote, leaders = GarmentVote(), []
    for said in (PANT_LONG, TOP_SHORT, PANT_LONG, PANT_LONG, TOP_SHORT, TOP_LONG, PANT_LONG):
        vote.cast(said)
        leaders.append(vote.leader)
    assert leaders == [PANT_LONG, TOP_SHORT, TOP_SHORT, PANT_LONG, *[TOP_SHORT] * 3]


def test_a_chunk_with_nan_is_refused():
    with pytest.raises(FoldbotError, match="finite"):
        run(executor_with(), 1, planner=lambda r: Plan(np.full((30, 12), np.nan), None))


@pytest.mark.golden
def test_stretch_matches_the_papers(golden):
    for case in json.loads((golden / "learning/playback_stretch.json").read_text())["cases"]:
        given, expected = case["input"], case["expected"]
        played = np.array(given["chunk"])[: given["n_execute"]]
        commands = stretch(played, given["n_steps"])
        if "error" in expected:  # the paper's spline needs four steps; ours lowers its degree
            np.testing.assert_allclose(commands[[0, -1]], played[[0, -1]])
        else:
            np.testing.assert_allclose(commands, expected["commands"], atol=1e-6, rtol=1e-6)


def test_after_a_takeover_nothing_planned_before_it_is_played():
    executor, elsewhere_rad = executor_with(), np.full(12, -1.0)
    run(executor, 42, delays=(4,))
    assert (executor.has_chunk, executor.planning, executor.vote.settled) == (True, True, True)
    executor.void()
    np.testing.assert_array_equal(executor.command(elsewhere_rad), elsewhere_rad)
    assert (executor.due, executor.vote.settled) == (True, True)
    assert len(executor.request(Observation([], elsewhere_rad)).anchors_rad) == 0
