"""The quick paths give the plain one's answers, and suit a GPU as far as a CPU can tell."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter

from fold_core.arm import HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.garments import garment_for_seed
from fold_core.knobs import Knobs
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_policy import checkpoint, kernels, packed, stages
from fold_policy.card import SHIPPED
from fold_policy.policy import Policy
from fold_policy.sampler import Sampler
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator

KNOBS = [
    Knobs(),
    Knobs(guidance_scale=2, candidates=3, pick_at_random=True, euler_steps=3),
    Knobs(candidates=5, pick_at_random=True, anchor_steps=0, temperature=0.2),
    Knobs(guidance_scale=1.5, anchor_steps=9, inpaint_until=0, euler_steps=5),
]


@pytest.fixture(scope="module")
def requests():
    """Anchors are from a plan. Far-off ones can sit at the limit past which none is spread."""
    simulator, made = EmbeddedSimulator(), []
    policy = Policy.load(SHIPPED, ["compiled=false"], "cpu")
    for seed, knobs in enumerate(KNOBS):
        simulator.reset(garment := garment_for_seed(seed), seed)
        scene = Observation(simulator.render(), HOME_RAD)
        before = policy.plan(Request(scene, garment.type, np.empty((0, 12)), Knobs(), 1))
        made.append(Request(scene, garment.type, before.chunk_rad[: knobs.anchor_steps], knobs, 0))
    simulator.close()
    return made


def chunks(policy, requests):
    """In deviations of the actions."""
    plans = policy.plan_many(requests)
    return np.array([plan.chunk_rad for plan in plans]) / policy.statistics.offset_std


@pytest.fixture(scope="module")
def plain(requests):
    return chunks(Policy.load(SHIPPED, ["compiled=false"], "cpu"), requests)


def test_the_shipped_policy_is_compiled_and_plans_alike_for_any_knobs_and_batch(requests, plain):
    policy = Policy.load(SHIPPED, device="cpu")
    assert policy.is_compiled
    alone = np.concatenate([chunks(policy, [each]) for each in requests])
    thrice = chunks(policy, 3 * requests).reshape(3, *plain.shape)
    assert abs(alone - plain).mean((1, 2)).max() < 0.02
    assert abs(thrice - plain).mean((2, 3)).max() < 0.02


def test_one_compiled_library_serves_other_weights(requests, plain):
    policy = Policy.load(SHIPPED, device="cpu")
    policy.network.action_out.weight *= 0.5
    assert abs(chunks(policy, requests) - plain).mean() > 0.1


def test_weights_that_are_laid_out_for_onednn_give_the_same_sums(requests, plain):
    policy = Policy.load(SHIPPED, ["compiled=false"], "cpu")
    packed.pack(policy.network, int8=False)
    np.testing.assert_allclose(chunks(policy, requests), plain, atol=1e-3)


def test_int8_is_near_but_not_the_same(requests, plain):
    errors = abs(chunks(Policy.load(SHIPPED, ["precision=int8"], "cpu"), requests) - plain)
    assert 1e-4 < errors.mean() < 0.05


def test_int8_is_refused_off_the_cpu(tiny_checkpoint):
    policy = Policy.load(tiny_checkpoint, device="cpu")
    card = policy.card.overridden(["precision=int8"])
    with pytest.raises(FoldbotError, match="int8 is for x86 CPUs"):
        Policy(card, policy.network.to("meta"), policy.statistics)


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [("precision=float8", "needs compiled=triton"), ("compiled=triton", "needs a GPU")],
)
def test_gpu_settings_are_refused_on_a_cpu(tiny_checkpoint, override, expected_message):
    with pytest.raises(FoldbotError, match=expected_message):
        Policy.load(tiny_checkpoint, [override], "cpu")


def test_the_gpus_path_has_no_graph_break_and_no_knob_recompiles_it(tiny_checkpoint, requests):
    policy, counter = Policy.load(tiny_checkpoint, device="cpu"), CompileCounter()
    expected = [chunks(policy, [each]) for each in requests]
    policy.sampler.read, policy.sampler.step = (
        kernels.with_graphs(stage, policy.network, backend=counter)
        for stage in (stages.read, stages.step)
    )
    policy.is_compiled = True
    policy.warm_up()
    graphs = counter.frame_count
    np.testing.assert_allclose([chunks(policy, [each]) for each in requests], expected, atol=1e-3)
    assert counter.frame_count == graphs == 3  # reading, and a step for one chunk and for several


@torch.inference_mode()
def test_nothing_is_read_back_from_the_device_until_the_last_step(tiny_checkpoint, requests):
    """A tensor on the meta device has no values, so any such read raises."""
    policy, request = Policy.load(tiny_checkpoint, device="cpu"), requests[1]
    policy.sampler = Sampler(checkpoint.skeleton(policy.card.architecture), policy.statistics)
    order = policy.order(request)
    prefix = policy.sampler.encode(policy.inputs(request))
    path = list(policy.sampler.flow(prefix, [order], order.noise(3)[None]))
    assert [x.shape for x, _ in path] == 3 * [(1, 3, 30, 12)]
    with pytest.raises(RuntimeError, match="meta"):
        float(path[-1][0].sum())
