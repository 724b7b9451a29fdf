"""The network and sampler against outputs of the paper's own code, at the tolerances it states."""

import functools
import hashlib
import json

import numpy as np
import pytest
import torch

from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import Knobs
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_policy import checkpoint, sources
from fold_policy.architecture import PRESETS
from fold_policy.execution import stretch
from fold_policy.foreign import paper_layout
from fold_policy.network.model import activate, state_bins
from fold_policy.policy import Policy
from fold_policy.sampler import Order, step_times

pytestmark = pytest.mark.golden

PREFIX, EXPERT, CHUNK = 2e-4, 1e-3, 3e-3


@pytest.fixture(scope="module")
def policy(variant):
    return Policy.load(sources.resolve(str(variant / "checkpoint")), ["precision=float32"], "cpu")


def cases(variant, pattern):
    paths = sorted((variant / "cases").glob(f"{pattern}.npz"))
    assert paths
    return [(path.stem, dict(np.load(path))) for path in paths]


def close(name, case, key, ours, tolerance):
    ours = np.asarray(ours).reshape(case[key].shape)
    np.testing.assert_allclose(ours, case[key], rtol=0, atol=tolerance, err_msg=f"{name}: {key}")


def request_for(policy, obs, anchors=None, knobs=None):
    to_radians = policy.card.units.to_radians
    images = [obs[f"{camera}_rgb"] for camera in ("top", "left", "right")]
    observation = Observation(images, to_radians(obs["state"].astype(float)))
    anchors = to_radians(np.empty((0, 12)) if anchors is None else anchors.astype(float))
    return Request(observation, GARMENT_TYPES[max(0, obs["garment_id"])], anchors, knobs, seed=0)


def test_sizes_and_switches_are_worked_out_from_the_arrays(variant, policy):
    config, ours = json.loads((variant / "config.json").read_text()), policy.card.architecture
    vision = ours.vision
    assert [vision.width, vision.depth, vision.heads, vision.mlp, vision.patch] == [
        config["vision"][key] for key in ("width", "depth", "num_heads", "mlp_dim", "patch_size")
    ]
    assert [ours.depth, ours.heads, ours.head_size, ours.xsa, ours.rotate_top_image] == [
        config[key] for key in ("depth", "num_heads", "head_dim", "xsa", "rotate_top_image")
    ]
    assert (ours.advantage, ours.future_heads) == (config["advantage"], config["fm_query"])


def test_every_array_is_loaded_bit_for_bit(variant, policy):
    manifest = json.loads((variant / "params_manifest.json").read_text())
    architecture = policy.card.architecture
    views = paper_layout.views(architecture, policy.network.state_dict())
    assert views.keys() | paper_layout.unused_shapes(architecture).keys() == manifest.keys()
    views.pop(paper_layout.ADVANTAGE_ROWS, None)  # only its live row is kept
    for name, view in views.items():
        array = (torch.stack(view) if isinstance(view, list) else view).numpy()
        assert hashlib.sha256(array.tobytes()).hexdigest() == manifest[name]["sha256"], name


def test_the_full_preset_has_the_published_shapes(variant, policy):
    switches = {"xsa", "rotate_top_image", "advantage", "future_heads"}
    full = PRESETS["full"].updated(policy.card.architecture.model_dump(include=switches), "variant")
    views = paper_layout.views(full, checkpoint.skeleton(full).state_dict())
    ours = {k: paper_layout.shape_of(v) for k, v in views.items()} | paper_layout.unused_shapes(
        full
    )
    theirs = json.loads((variant / "full_size_shapes.json").read_text())
    assert ours == {name: tuple(shape) for name, shape in theirs.items()}
    assert paper_layout.infer_architecture(ours, "shapes").model_dump(
        exclude={"rotate_top_image"}
    ) == full.model_dump(exclude={"rotate_top_image"})


def test_the_noise_factor(variant, policy):
    [(name, case)] = cases(variant, "noise_model")
    close(name, case, "cholesky_shrunk", policy.statistics.noise_cholesky, 1e-5)


def test_the_prefix_stage_by_stage(variant, policy):
    network = policy.network
    for name, case in cases(variant, "obs_*"):
        inputs = policy.inputs(request_for(policy, case))
        tokens, prefix = network.tokens(inputs), network.encode(inputs)
        out, cache = network.prefix(*tokens[:3], first_read=0)
        images = 3 * network.architecture.vision.tokens
        exact = {
            "image_resized": inputs.pixels,
            "state_bins": state_bins(inputs.state, network.architecture.state_bins),
            "prefix_mask": tokens.mask,
        }
        for key, ours in exact.items():
            np.testing.assert_array_equal(ours[0], case[key], f"{name}: {key}")
        stages = {
            "state_normalized": inputs.state,
            "prefix_extra_tokens": tokens.embeddings[:, images:],
            "prefix_out": out,
            "garment_logits": prefix.heads["garment_type"],
            "keypoint": prefix.heads["keypoint_distance"],
        }
        for head in ("success", "checkpoint", "completion", "ttc"):
            stages[head] = activate(head, prefix.heads[head])
        if "image_tokens" in case:
            stages["image_tokens"] = tokens.embeddings[:, :images]
        if "cache_k" in case:
            stages["vision_features"] = network.vision.features(
                torch.tensor(case["image_model"][:1])
            )
            stages["cache_k"], stages["cache_v"] = cache
            stages["mixed_k"], stages["mixed_v"] = prefix.cache
        for key, ours in stages.items():
            close(name, case, key, ours, PREFIX)


def test_the_expert_on_both_branches(variant, policy):
    network = policy.network
    for name, case in cases(variant, "obs_*"):
        inputs = policy.inputs(request_for(policy, case))
        prefix, x, time = network.encode(inputs), torch.tensor(case["x_t"]), torch.tensor(case["t"])
        close(name, case, "suffix_tokens", network.action_tokens(x[None]), PREFIX)
        for branch in ("cond", "uncond")[: 1 + network.architecture.advantage]:
            advantaged = torch.full((1, len(x)), branch == "cond")
            condition = network.condition(time[None], inputs.garment, advantaged)
            modulation = network.expert.modulate(condition)
            out = network.denoise(
                x[None], modulation, prefix.cache, network.visible(prefix, advantaged)
            )
            velocity = network.velocity(out, x[None], time[:, None, None])
            stages = {"adarms": condition, "suffix_out": out, "velocity": velocity}
            for head, raw in network.future(out).items():
                stages[head.replace("wm_flow", "fm")] = activate(head, raw)
            for key, ours in stages.items():
                close(name, case, f"{key}_{branch}", ours, EXPERT)


def knobs_of(case):
    return Knobs(
        execute_steps=int(case["actions_to_execute"]),
        playback_stretch=case["execute_in_n_steps"] / case["actions_to_execute"],
        anchor_steps=int(case["actions_to_keep"]),
        inpaint_until=float(case["time_threshold_inpaint"]),
        guidance_scale=float(case["cfg_scale"]),
        temperature=float(case["noise_temperature"]),
        candidates=int(case["num_rollout_candidates"]),
        euler_steps=int(case["num_steps"]),
        explore_noise=float(case["explore_noise_scale"]),
    )


def replayed_noise(case):
    """Hands out the recorded draws in the order in which the sampler asks for them."""
    first = int(case["num_rollout_candidates"])
    kinds = [case[key] for key in ("noise", "explore_noise") if key in case]
    draws = iter([kind[rows] for rows in (slice(first), slice(first, None)) for kind in kinds])
    return lambda count: next(draws).reshape(count, 30, 12)


def test_every_sample_case(variant, policy):
    sampler, statistics, units = policy.sampler, policy.statistics, policy.card.units
    for name, case in cases(variant, "sample_*"):
        if "bf16" in name:
            continue
        [(_, obs)], knobs = cases(variant, str(case["obs"])), knobs_of(case)
        request, check = (
            request_for(policy, obs, case["anchors"], knobs),
            functools.partial(close, name, case),
        )
        check("noise", case["white_noise"].reshape(-1, 360) @ statistics.noise_cholesky.T, 1e-4)
        check("step_time", step_times(knobs.euler_steps)[:-1], 0)
        prefix = policy.network.encode(policy.inputs(request))
        anchors = statistics.normalise_chunk(case["anchors"], obs["state"])
        if len(anchors):
            check("anchors_normalized", anchors, CHUNK)
        given = prefix, [Order(request.garment_type.id, anchors, knobs, replayed_noise(case))]
        start = sampler.tensor(case["noise"])
        path = [
            start * knobs.temperature**0.5,
            *(x[0] for x, _ in sampler.flow(*given, case["noise"][None])),
        ]
        check("trajectory", torch.stack(path, 1), CHUNK)

        [(drawn, chosen)] = sampler.sample(*given)
        assert (chosen, len(drawn.chunks) > knobs.candidates) == (case["chosen"], case["resampled"])
        check("chunk_normalized", drawn.chunks, CHUNK)
        for head, branches in drawn.future.items():
            check(f"{head.replace('wm_flow', 'fm')}_cond", branches[0], EXPERT)
            check(f"{head.replace('wm_flow', 'fm')}_uncond", branches[-1], EXPERT)
            check("score", drawn.scores, EXPERT)

        plan = policy.plan(request, replayed_noise(case))
        chunk, executed = units.from_radians(plan.chunk_rad), knobs.execute_steps
        limit = CHUNK * statistics.offset_std + 1e-5 * abs(chunk)
        kept = slice(executed, executed + knobs.anchor_steps)
        assert (abs(chunk - case["chunk"][chosen]) <= limit).all(), name
        assert (abs(chunk[kept] - case["next_anchors"]) <= limit[kept]).all(), name
        commands = stretch(chunk[:executed], knobs.playback_steps)
        assert (abs(commands - case["executed"]) <= limit[:executed].max(0)).all(), name
        assert plan.prediction.garment_type.id == case["garment_pred"]
        check("completion", plan.prediction.completion, PREFIX)
        if policy.card.architecture.advantage:
            check("success", plan.prediction.success, PREFIX)
        else:  # the paper's code reports a head that the real variant never trained
            assert np.isnan(plan.prediction.success)


def test_bfloat16_strays_from_float32_about_as_far_as_the_papers_own(variant, policy):
    [(_, case)] = cases(variant, "sample_bf16_as_served")
    [(_, obs)] = cases(variant, str(case["obs"]))
    halved = Policy.load(
        sources.resolve(str(variant / "checkpoint")), ["precision=bfloat16"], "cpu"
    )
    request = request_for(policy, obs, case["anchors"], knobs_of(case))
    exact, ours = (
        policy.card.units.from_radians(each.plan(request, replayed_noise(case)).chunk_rad)
        for each in (policy, halved)
    )
    ours_off, theirs_off = (
        (abs(chunk - exact) / policy.statistics.offset_std).mean()
        for chunk in (ours, case["chunk"][0])
    )
    assert 0 < ours_off < 2 * theirs_off
