"""Rewards, advantages, sampling, collection and the bandit, against the paper's own code."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fold_core.garments import GARMENT_TYPES, GarmentType
from fold_core.knobs import Knobs
from fold_core.units import Units
from fold_trainer import advantages, resampling, rewards, values, weights
from fold_trainer.advantages import Rates
from fold_trainer.flywheel import jobs
from fold_trainer.flywheel.bandit import Bandit, Pull
from fold_trainer.flywheel.lookout import is_stuck
from fold_trainer.flywheel.settings import PAPER_ARMS
from fold_trainer.values import Trial

pytestmark = pytest.mark.golden

KNOBS = {
    "actions_to_execute": "execute_steps",
    "k_execute": "playback_stretch",
    "actions_to_keep": "anchor_steps",
    "time_threshold_inpaint": "inpaint_until",
    "cfg_scale": "guidance_scale",
    "noise_temperature": "temperature",
    "num_rollout_candidates": "candidates",
}


@pytest.fixture
def cases(golden):
    def of(file, kind):
        found = json.loads((golden / "learning" / file).read_text())["cases"]
        chosen = [(each["input"], each["expected"]) for each in found if each["kind"] == kind]
        assert chosen
        return chosen

    return of


def close(ours, theirs, tolerance=1e-6):
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def type_of(garment):
    return GarmentType(garment.lower().split("_seen")[0])


def test_every_file_is_read_by_some_test(golden):
    tests = "".join(path.read_text() for path in Path(__file__).parents[2].glob("*/test/*.py"))
    assert [each.name for each in golden.glob("learning/*.json") if each.name not in tests] == []


def test_dense_reward(cases):
    for given, expected in cases("dense_reward.json", "episode"):
        garment_type = GarmentType(given["garment_type"])
        width = max(len(row or ()) for row in given["check_status"])
        checks = rewards.Checks(
            np.array([row or [0] * width for row in given["check_status"]], bool),
            np.array([row or [np.nan] * width for row in given["check_distances"]]),
        )
        earned = rewards.earned_reward(garment_type, checks)
        close(rewards.checkpoint_held(garment_type, checks), expected["checkpoint_held"])
        close(earned, expected["reward_before_withdrawal"])
        close(rewards.settled(earned, given["success"]), expected["reward"])


def test_value_smoothing(cases):
    for given, expected in cases("value_smoothing.json", "ema_tail"):
        ours = values.smoothed(np.array(given["raw"]), given["ema_alpha"])
        if given["outcome"] is not None:
            ours = values.tail_corrected(ours, given["outcome"], given["tail_k"])
        close(ours, expected["smoothed"])


def test_both_gaes(cases):
    for given, expected in cases("gae.json", "gae"):
        reward, success, completion = (
            np.array(given[key]) for key in ("reward", "success_pred", "completion_pred")
        )
        outcome, discounts = given["outcome"], {key: given[key] for key in ("gamma", "lam")}
        estimate = values.tail_corrected(values.smoothed(success), outcome, given["tail_k"])
        close(values.value(reward, estimate), expected["value"])
        close(
            values.success_gae(reward, estimate, given["success_alpha"], **discounts),
            expected["success_gae"],
        )
        ours = values.completion_gae(completion, outcome, given["completion_alpha"], **discounts)
        close(ours, expected["completion_gae"])


def trial_of(episode):
    reward = np.array(episode["reward"])
    logged = [
        episode[key] or np.full(len(reward), np.nan) for key in ("success_pred", "completion_pred")
    ]
    return Trial(
        garment=episode["garment"],
        garment_type=GarmentType(episode["garment_type"]),
        success=episode["success"],
        reward=reward,
        predictions=np.array(logged).T,
        reached_checkpoint=episode["success"] or episode["max_reward"] >= 0.5,
        is_fresh=episode["rollout_type"] in ("random", "full", "curriculum"),
        share=episode["sampling_share"],
        segment_only=episode["force_segment"],
    )


def test_advantages_of_a_pool(cases):
    for given, expected in cases("advantages.json", "pool"):
        trials = list(map(trial_of, given["episodes"]))
        rates, reached = Rates.of(trials), Rates.of(trials, lambda trial: trial.reached_checkpoint)
        assert rates.by_garment == pytest.approx(expected["success_rate_by_garment"])
        assert rates.by_type == pytest.approx(expected["success_rate_by_type"])
        assert reached.by_garment == pytest.approx(expected["checkpoint_rate_by_garment"])
        for ours, name in (
            (advantages.segment_advantages(trials), "segment_raw"),
            (advantages.blended_advantages(trials, 0.5), "blended_raw"),
            (advantages.advantages(trials, 0.5, given["beta"]), "advantage"),
        ):
            close(np.concatenate(ours), np.concatenate(expected[name]))
        plain = advantages.advantages(trials, 0.5, given["beta"], outcomes_only=True)
        close([each[0] for each in plain], expected["outcome_only_advantage"])


def test_the_debiasing_factor_given_the_papers_masses(cases):
    """We depart in the masses: the paper's carry a tilt that the importance weights have undone."""
    for given, expected in cases("advantages.json", "pool"):
        trials = list(map(trial_of, given["episodes"]))
        tilted = [
            t.share * np.exp(a).sum() for t, a in zip(trials, expected["advantage"], strict=True)
        ]
        for name, met in (
            ("success_w", lambda t: t.success),
            ("checkpoint_w", lambda t: t.reached_checkpoint),
        ):
            for garment, rate in Rates.of(trials, met).by_garment.items():
                masses = [
                    sum(
                        m
                        for t, m in zip(trials, tilted, strict=True)
                        if (t.garment, met(t)) == (garment, side)
                    )
                    for side in (True, False)
                ]
                close(weights.debias(rate, *masses), expected["debias"][garment][name], 1e-5)


def test_precision_boost(cases):
    for given, expected in cases("precision_boost.json", "boost"):
        trials = []
        for episode, margin in zip(given["episodes"], expected["margin"], strict=True):
            garment_type = GarmentType(episode["garment_type"])
            ours = rewards.margin(garment_type, np.array(episode["last_check_distances"]))
            close(ours, margin)
            trial = Trial(
                episode["garment"],
                garment_type,
                episode["success"],
                np.zeros(1),
                np.zeros((1, 2)),
                True,
            )
            trials.append(replace(trial, margin=ours if trial.success else None))
        boosts = advantages.precision_boosts(trials)
        assert np.count_nonzero(boosts) == expected["n_boosted"]
        for episode, boost, theirs in zip(
            given["episodes"], boosts, expected["advantage"], strict=True
        ):
            close(np.add(episode["advantage"], boost), theirs)


def check_sampling(priority, episodes, expected):
    probability, lengths = priority / priority.sum(), [each["length"] for each in episodes]
    close(probability, expected["probability"] or 1 / len(priority), 1e-5)
    close(weights.importance(probability, np.repeat(lengths, lengths)), expected["is_weight"], 1e-5)


def test_frame_priorities_and_importance_weights(cases):
    for given, expected in cases("sampling.json", "awr"):
        advantage = np.concatenate([each["advantage"] for each in given["episodes"]])
        check_sampling(
            weights.awr_priority(advantage, given["clip"][1]), given["episodes"], expected
        )
    for given, expected in cases("sampling.json", "failure_rate"):
        rates, episodes = Rates(**given["success_rates"]), given["episodes"]
        counts, priorities = Counter(each["garment"] for each in episodes), []
        for episode in episodes:
            priority = weights.failure_priority(
                rates.at(episode["garment"], type_of(episode["garment"]))
            )
            priority /= (
                weights.crowding(counts, episode["garment"]) if given["source"] == "dagger" else 1
            )
            priorities += [priority] * episode["length"]
        check_sampling(np.array(priorities), episodes, expected)


def test_source_masses(cases):
    for given, expected in cases("sampling.json", "source_mass"):
        columns = (
            [each.get(key, "") for each in given["sources"]]
            for key in ("frames", "share", "bucket")
        )
        assert weights.source_masses(*columns, given["bucket_shares"]).tolist() == expected["mass"]


def test_share_decay(cases):
    """We depart for a late upload: the paper gives it a share of 1; we go by its policy's age."""
    for given, expected in cases("sampling.json", "share_decay"):
        rule, arriving = (given["decay"], given["minimum"]), given["arriving_model_steps"]
        steps = sorted({each["model_step"] for each in given["existing"]} | set(arriving))
        aged = int(steps[-1] > max(each["model_step"] for each in given["existing"]))
        kept = [
            share
            for each in given["existing"]
            if (share := weights.aged_share(each["share"], aged, *rule))
        ]
        close(kept, [each["share"] for each in expected["sources"][: -len(arriving)]])
        for step in arriving:
            ours = weights.aged_share(1, steps[::-1].index(step), *rule)
            assert (ours == expected["sources"][-1]["share"]) == (step == steps[-1])


def test_real_weights(cases):
    for given, expected in cases("real_weights.json", "intervention"):
        rule = (
            given["window_s"] * given["fps"],
            given["human_weight"],
            given["auto_weight"],
            given["min_weight"],
        )
        ours = np.concatenate(
            [
                weights.intervention_weights(np.array(e["task_is_policy"]) < 0.5, *rule)
                for e in given["episodes"]
            ]
        )
        close(ours / ours.sum(), expected["probability"] or 1 / len(ours), 1e-5)
    for given, expected in cases("real_weights.json", "idle"):
        states, actions = (
            [Units.DEGREES.to_radians(np.array(each[key])) for each in given["episodes"]]
            for key in ("state", "action")
        )
        close(np.concatenate(weights.idle_weights(states, actions)), expected["weight"], 1e-5)


def test_speed_resampling(cases):
    for given, expected in cases("speed_resampling.json", "speed"):
        real_frames = np.array([given["is_pad"].count(False)])
        chunks, is_real = resampling.at_speed(
            np.array([given["actions"]]), real_frames, given["speed_factor"]
        )
        close(chunks[0], expected["actions"])
        assert (~is_real[0]).tolist() == expected["is_pad"]
    for given, expected in cases("speed_resampling.json", "sim_to_real_grid"):
        for key in ("state", "action"):
            rows, nearest = resampling.real_grid(np.array(given[key]))
            close(rows, expected[key], 1e-5)
            assert nearest.tolist() == expected["image_index"]


def test_collection(cases):
    for given, expected in cases("collection.json", "stuck"):
        assert is_stuck(given["state"], given["action"], given["success_pred"]) == expected["stuck"]
    for given, expected in cases("collection.json", "curriculum"):
        garments = [(name, type_of(name)) for name in given["garments"]]
        pairs = zip(
            expected["type_probability"], expected["garment_probability_within_type"], strict=True
        )
        theirs = np.concatenate([of_type * np.array(within) for of_type, within in pairs])
        close(jobs.curriculum(garments, Rates(**given["success_rates"]), given["target"]), theirs)
    for given, expected in cases("collection.json", "snapshot_choice"):
        garments = [
            (each["garment"], GarmentType(each["garment_type"])) for each in given["snapshots"]
        ]
        close(
            jobs.snapshot_chances(garments, Rates(**given["success_rates"])),
            expected["probability"],
        )


def test_bandit(cases):
    for given, expected in cases("bandit.json", "updates"):
        bandit = Bandit.fresh({KNOBS[name]: arms for name, arms in given["arms"].items()})
        assert bandit.arms == PAPER_ARMS
        for played, after in zip(given["rounds"], expected["after_round"], strict=True):
            pulls = [
                Pull(
                    GarmentType(each["garment_type"]),
                    Knobs(
                        **{KNOBS[name]: value for name, value in each["inference_config"].items()}
                    ),
                    each["reward"],
                )
                for each in played["episodes"]
            ]
            bandit = bandit.after(pulls, played["success_rate_by_type"])
            for theirs, ours in KNOBS.items():
                by_type = [after["per_type"][each][theirs] for each in GARMENT_TYPES]
                close(bandit.tables[ours], [*by_type, after["pooled"][theirs]])
                for each in GARMENT_TYPES:  # untouched arms tie, so compare their means
                    chosen = getattr(bandit.best(each, Knobs()), ours), after["best"][each][theirs]
                    close(
                        *bandit.means(ours, each)[[bandit.arms[ours].index(arm) for arm in chosen]]
                    )
