"""Who drives, and what the operator presses and sees."""

import os
import pty
import struct
import time
from contextlib import closing, suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType
from fold_core.keys import Key, Keyboard
from fold_core.planning import Prediction
from fold_dagger.console import Status
from fold_dagger.handover import Handover, Mode
from fold_dagger.pedals import Pedals

REST = np.zeros(12)


def running(has_policy=True):
    handover = Handover(20, 0.25, has_policy=has_policy)
    handover.prepare()
    handover.sense_leaders(REST)
    handover.tick(REST, None, 0)
    return handover


def play(handover, ticks, leaders_rad=REST, targets_rad=REST, turn=None):
    rows = []
    for _ in range(ticks):
        if leaders_rad is not None:
            handover.sense_leaders(leaders_rad)
        command_rad = handover.tick(REST, targets_rad, handover.turn if turn is None else turn)
        rows.append((handover.mode, command_rad[0]))
    return rows


def test_a_hand_over_is_a_labelled_state_with_a_command_at_every_tick():
    handover = running()
    play(handover, 3, targets_rad=REST + 0.05)
    handover.give_to(human=True)
    assert play(handover, 5, REST + 0.15, REST + 1) == [(Mode.HANDOVER, 0.05)] * 5
    assert handover.leaders_track
    modes, commands = zip(*play(handover, 12, REST + 0.15, REST + 1), strict=True)
    assert (set(modes), handover.leaders_track) == ({Mode.HUMAN}, False)
    assert commands == pytest.approx([*np.linspace(0.05, 0.15, 11), 0.15])


def test_what_was_planned_before_the_hand_back_ended_is_never_sent():
    handover = running()
    handover.give_to(human=True)
    play(handover, 8)
    handover.give_to(human=False)
    during = handover.turn
    for turn in range(during + 1):
        assert {command for _, command in play(handover, 8, targets_rad=REST + 1, turn=turn)} == {0}
    assert handover.mode is Mode.POLICY
    assert play(handover, 12, targets_rad=REST + 1)[-1] == (Mode.POLICY, pytest.approx(1))


def test_leaders_that_disagree_or_fall_silent_do_not_get_the_arms():
    handover = running()
    handover.give_to(human=True)
    assert play(handover, 20, np.eye(12)[4])[-1] == (Mode.HANDOVER, 0)
    assert "left_wrist_roll by +57 degrees" in handover.obstacle
    assert play(handover, 1)[-1] == (Mode.HUMAN, 0)
    assert play(handover, 7, None)[-1] == (Mode.HANDOVER, 0)
    assert play(handover, 20, REST + 1)[-1] == (Mode.HANDOVER, 0)


@pytest.mark.parametrize(
    ("silent_tick_count", "expected_mode"), [(20, Mode.HUMAN), (50, Mode.HANDOVER)]
)
def test_leaders_that_return_after_a_long_hold_need_a_confirmation(
    silent_tick_count, expected_mode
):
    handover = running()
    handover.give_to(human=True)
    play(handover, 8)

    play(handover, silent_tick_count, None)

    assert play(handover, 100)[-1][0] is expected_mode
    handover.give_to(human=True)
    assert play(handover, 8)[-1][0] is Mode.HUMAN


def test_teleoperation_and_the_time_between_attempts():
    fresh = Handover(20, 0.25, has_policy=False)
    assert (fresh.idle(REST), fresh.leaders_track) == (None, False)
    handover = running(has_policy=False)
    assert play(handover, 6)[-1][0] is Mode.HUMAN
    with pytest.raises(FoldbotError, match="no policy"):
        handover.give_to(human=False)
    handover.end_attempt()
    assert (handover.mode, handover.idle(REST) is None) == (Mode.RESET, False)
    handover.hold(resting=False)
    assert (handover.idle(REST), handover.leaders_track) == (None, True)


@given(
    st.lists(
        st.tuples(st.sampled_from([None, None, True, False]), st.integers(1, 9), st.booleans()),
        max_size=40,
    )
)
def test_no_sequence_of_presses_makes_the_arms_jump(presses):
    """The policy and the operator want poses far apart, and each moves slowly."""
    handover, joints_rad, leaders_rad, time_s = running(), REST, REST, 0
    play(handover, 1)
    for human, ticks, is_heard in presses:
        if human is not None:
            with suppress(FoldbotError):
                handover.give_to(human=human)
        for _ in range(ticks):
            time_s += 0.05
            leaders_rad = (
                joints_rad + 0.1 if handover.leaders_track else leaders_rad + 0.004 * is_heard
            )
            if is_heard:
                handover.sense_leaders(leaders_rad)
            command_rad = handover.tick(joints_rad, REST - 0.1 * np.sin(time_s), handover.turn)
            assert abs(command_rad - joints_rad).max() < 0.04 + abs(joints_rad).max() / 10
            joints_rad = command_rad


def test_keys_need_no_enter_and_an_arrow_is_not_escape():
    master, terminal = pty.openpty()
    os.set_blocking(terminal, False)
    with closing(Keyboard(terminal)) as keyboard:
        assert keyboard.pressed() == []
        os.write(master, b"x \x1b[C\x1b[A\x1bOD\x1b[15~\x1b")
        time.sleep(0.05)
        assert keyboard.pressed() == [Key.SPACE, Key.RIGHT, Key.LEFT, Key.ESCAPE]
        os.close(master)
        assert keyboard.pressed() == [Key.ESCAPE]


def test_a_pedal_counts_once_however_long_it_is_held(tmp_path):
    with pytest.raises(FoldbotError, match="usermod -aG input"):
        Pedals(tmp_path / "pedals")
    os.mkfifo(tmp_path / "pedals")
    events = [(4, 4, 1), (1, 57, 1), (0, 0, 0), (1, 57, 2), (1, 57, 0), (1, 30, 1), (1, 106, 1)]
    with closing(Pedals(tmp_path / "pedals")) as pedals:
        (tmp_path / "pedals").write_bytes(b"".join(struct.pack("llHHi", 0, 0, *e) for e in events))
        assert pedals.pressed() == [Key.SPACE, Key.RIGHT]


def test_the_console_warns_when_predicted_success_falls():
    status, handover = Status(), running()

    def shown(successes):
        for success in successes:
            status.hear(Prediction(GarmentType.TOP_LONG, success, 0), 0)
        return "\n".join(line.plain for line in status.lines(handover, 0))

    assert "take over?" not in shown([0.9] * 30 + [0.6, 0.9])
    assert "THE POLICY DRIVES" in (text := shown([0.5] * 4))
    assert "fell from 90%: take over?" in text
