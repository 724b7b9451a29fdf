"""Delay conditioning: the encoding of committed commands, and what the network does with it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fold_core.arm import HOME_RAD
from fold_core.garments import GarmentType
from fold_core.knobs import HORIZON, Knobs
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_policy.committed import count_committed_features, encode_committed
from fold_policy.network.model import Network
from fold_policy.policy import Policy

IMAGES = list(np.random.default_rng(0).integers(256, size=(3, 48, 64, 3), dtype=np.uint8))
ANCHORS_RAD = HOME_RAD + 0.01 * np.arange(6)[:, None]
REQUEST = Request(Observation(IMAGES, HOME_RAD), GarmentType.TOP_LONG, ANCHORS_RAD, Knobs(), 0, 3)


@pytest.fixture
def original(tiny_checkpoint):
    return Policy.load(tiny_checkpoint, device="cpu")


@pytest.fixture
def conditioned(original):
    card = original.card.updated({"architecture": {"max_committed_steps": 4}}, "test")
    network = Network(card.architecture).requires_grad_(False).eval()
    network.load_state_dict(original.network.state_dict(), strict=False)
    return Policy(card, network, original.statistics)


@given(st.integers(0, HORIZON), st.integers(0, 12))
def test_encoding_ignores_steps_that_are_not_committed(step_count, max_steps):
    chunks = np.random.default_rng(0).normal(size=(1, HORIZON, 12))
    masked = chunks.copy()
    masked[:, step_count:] = np.nan

    encoded = encode_committed(masked, np.array([step_count]), max_steps)

    assert encoded.shape == (1, count_committed_features(max_steps))
    expected = encode_committed(chunks, np.array([step_count]), max_steps)
    assert np.array_equal(encoded, expected)


def test_encoding_repeats_the_last_committed_command():
    chunks = np.arange(1.0, HORIZON + 1)[None, :, None].repeat(12, axis=2)

    [encoded] = encode_committed(chunks, np.array([2]), max_steps=3)

    assert encoded.tolist() == [1] * 12 + [2] * 24 + [0, 0, 1, 0]


def test_checkpoint_that_gains_the_input_keeps_its_outputs(original, conditioned):
    expected_rad = original.plan(REQUEST).chunk_rad

    np.testing.assert_array_equal(conditioned.plan(REQUEST).chunk_rad, expected_rad)


def test_committed_commands_change_the_chunk_but_not_the_predictions(conditioned):
    torch.nn.init.normal_(conditioned.network.committed_projection)

    delayed = conditioned.plan(REQUEST)
    immediate = conditioned.plan(replace(REQUEST, committed_steps=0))

    assert not np.allclose(delayed.chunk_rad, immediate.chunk_rad)
    assert delayed.prediction == immediate.prediction
