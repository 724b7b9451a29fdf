"""On a GPU, planning and training give what they give on a CPU. They need no ROS and no OpenGL."""

import numpy as np
import pytest
import torch

from fold_bringup.bench.train import wandering
from fold_core.arm import HOME_RAD
from fold_core.garments import GarmentType
from fold_core.knobs import Knobs
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_policy.card import SHIPPED
from fold_policy.gpu.operations import FusedOperations
from fold_policy.policy import Policy
from fold_trainer.batches import Batches
from fold_trainer.corpus import Corpus
from fold_trainer.recipe import RECIPES, Source
from fold_trainer.samples import Samples
from fold_trainer.start import Start
from fold_trainer.stepper import Stepper
from fold_trainer.team import Team
from fold_trainer.workers import Crew

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_cuda_graphs_plan_as_the_cpu_does_while_scenes_and_knobs_change(tiny_checkpoint):
    plain = Policy.load(tiny_checkpoint, device="cpu")
    quick = Policy.load(tiny_checkpoint, ["precision=float32"], "cuda")
    assert quick.is_compiled
    quick.warm_up()
    rng = np.random.default_rng(0)
    for knobs in 3 * [Knobs(), Knobs(guidance_scale=2, candidates=3, pick_at_random=True)]:
        scene = Observation(list(rng.integers(256, size=(3, 48, 64, 3), dtype=np.uint8)), HOME_RAD)
        request = Request(scene, GarmentType.TOP_LONG, np.tile(HOME_RAD, (3, 1)), knobs, 0)
        chunks_rad = [policy.plan(request).chunk_rad for policy in (plain, quick)]
        np.testing.assert_allclose(*chunks_rad, atol=0.005)


@pytest.mark.parametrize("candidates", [1, 3, 40])
def test_fused_kernels_plan_a_batch_as_the_cpu_does_with_trained_weights(candidates):
    plain = Policy.load(SHIPPED, ["compiled=false"], "cpu")
    fused = Policy.load(SHIPPED, ["compiled=triton"], "cuda")
    knobs = Knobs(guidance_scale=1.5, candidates=candidates, pick_at_random=True, euler_steps=4)
    frames = np.random.default_rng(0).integers(256, size=(3, 3, 240, 320, 3), dtype=np.uint8)
    requests = [
        Request(
            Observation(list(images), HOME_RAD),
            GarmentType.TOP_LONG,
            np.empty((0, 12)),
            knobs,
            seed,
        )
        for seed, images in enumerate(frames)
    ]

    expected, actual = (
        np.array([plan.chunk_rad for plan in policy.plan_many(requests)])
        for policy in (plain, fused)
    )

    errors_std = abs(actual - expected) / plain.statistics.offset_std
    assert isinstance(fused.network.expert.layers[0].operations, FusedOperations)
    assert errors_std.mean((1, 2)).max() < 0.02


def test_training_resumes_to_the_weights_of_a_run_that_was_not_stopped(tiny, tmp_path):
    changes = {"steps": 6, "batch": 8, "optimiser": {"warm_up_steps": 0}, "compile": False}
    recipe = RECIPES["medium"].updated(changes | {"architecture": tiny.model_dump()}, "test")
    episodes, size = list(map(wandering, range(8))), tiny.vision.image
    corpus = Corpus(Source(path=tmp_path), episodes, recipe, size, 30, Crew(1))
    samples, team = Samples([corpus], recipe, size), Team("cuda")
    starts = [Start.of_recipe(recipe) for _ in range(3)]
    batches = Batches(samples, recipe, starts[0].units, *starts[0].fitted(samples), team.device)
    whole, resumed, unmoved = (Stepper(each.network, recipe, team) for each in starts)
    list(whole.run(batches, 3, tmp_path))
    whole.learner.save(tmp_path / "state.safetensors")
    resumed.learner.restore(tmp_path / "state.safetensors")
    for stepper in (whole, resumed):
        list(stepper.run(batches, 6, tmp_path))
    first, second, third = (
        torch.cat([weight.flatten() for weight in each.learner.averaged().values()])
        for each in (whole, resumed, unmoved)
    )
    assert (first - second).norm() < 0.05 * (first - third).norm()
