"""Delayed plans in rollouts, and the training pairs that are made from them."""

from dataclasses import replace

import numpy as np
import pytest

from fold_core.episode import Notes, Strategy
from fold_core.garments import GARMENT_TYPES, garment_for_seed
from fold_core.knobs import HORIZON, Knobs
from fold_core.planning import Plan, Prediction
from fold_policy.execution import ChunkExecutor
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_sim_bridge.scenery import Scenery
from fold_trainer.advice import advise_after_delay, limit_delays
from fold_trainer.corpus import Corpus
from fold_trainer.drivers import PolicyDriver
from fold_trainer.recipe import RECIPES, Source
from fold_trainer.rollout import play_together, roll_out
from fold_trainer.samples import Samples
from fold_trainer.workers import Crew

DELAY_MS, DELAY_TICKS = 150, 5


@pytest.fixture(scope="module")
def rollout():
    """Return an episode under a planner that ramps every joint, and that planner's requests."""
    requests = []

    def plan_ramps(batch):
        [request] = batch
        requests.append(request)
        start_rad = [*request.anchors_rad[:1], request.observation.joints_rad][0]
        chunk_rad = start_rad + 0.002 * np.arange(HORIZON)[:, None]
        return [Plan(chunk_rad, Prediction(request.garment_type, 0.5, 0.5))]

    simulator = EmbeddedSimulator(image_size="16x12")
    simulator.reset(garment_for_seed(3), 3, scenery=Scenery(delay_ms=DELAY_MS))
    driver = PolicyDriver(ChunkExecutor(dict.fromkeys(GARMENT_TYPES, Knobs()), 30, 30))
    game = roll_out(simulator, driver, Notes(strategy=Strategy.FULL), film=True, max_steps=50)
    [episode] = play_together([game], plan_ramps)
    simulator.close()
    return episode, requests


def test_arms_hold_until_the_first_usable_plan_arrives(rollout):
    episode, _ = rollout

    is_moving = (episode.actions_rad != episode.actions_rad[0]).any(axis=1)

    # One plan names the garment type, and the next one's step 0 is the pose that it was asked from.
    assert not is_moving[: 2 * DELAY_TICKS].any()
    assert is_moving[2 * DELAY_TICKS + 1 :].all()


def test_request_names_the_commands_that_are_sent_while_it_is_delayed(rollout):
    episode, requests = rollout
    request = requests[-2]
    [tick] = np.flatnonzero((episode.joints_rad == request.observation.joints_rad).all(axis=1))

    committed_rad = request.anchors_rad[: request.committed_steps]

    np.testing.assert_allclose(committed_rad, episode.actions_rad[tick : tick + DELAY_TICKS])


def test_delayed_target_is_the_sent_commands_and_then_the_later_advice(rollout):
    episode, _ = rollout

    delayed, later = advise_after_delay(episode, np.array([20, 24]), np.array([4, 0]), 30)

    np.testing.assert_allclose(delayed[:4], episode.actions_rad[20:24], atol=1e-6)
    np.testing.assert_allclose(delayed[4:], later[:-4], atol=1e-6)


def test_advice_follows_the_simulators_tick_rate_where_the_data_names_another(rollout):
    episode, _ = rollout
    isaac_episode = replace(
        episode, notes=episode.notes.model_copy(update={"ticks_per_second": 90})
    )
    ticks = delays = np.array([0])

    chunks_rad = advise_after_delay(isaac_episode, ticks, delays, 30)

    np.testing.assert_array_equal(chunks_rad, advise_after_delay(episode, ticks, delays, 90))


def test_delay_spans_neither_the_teachers_commands_nor_the_end(rollout):
    episode, _ = rollout
    episode = replace(episode, intervention=np.isin(np.arange(50), range(20, 30)))

    delays = limit_delays(episode, np.array([0, 18, 25, 47]), np.full(4, 6))

    assert delays.tolist() == [6, 2, 0, 2]


@pytest.mark.parametrize(("max_steps", "expected_delays"), [(0, {0}), (2, {0, 1, 2})])
def test_advised_samples_begin_with_their_committed_commands(rollout, max_steps, expected_delays):
    episode, _ = rollout
    changes = {"architecture": {"max_committed_steps": max_steps}, "frame_stride": 1}
    recipe = RECIPES["small"].updated(changes, "test")
    corpus = Corpus(Source(path="x", advised=True), [episode], recipe, (4, 4), 30, Crew(1))

    chunks_rad, _ = Samples([corpus], recipe, (4, 4)).chunks(np.arange(len(episode)))

    assert set(corpus.columns["delay_steps"]) == expected_delays
    for tick, delay in enumerate(corpus.columns["delay_steps"]):
        expected_rad = episode.actions_rad[tick : tick + delay]
        np.testing.assert_allclose(chunks_rad[tick, :delay], expected_rad, atol=1e-6)
