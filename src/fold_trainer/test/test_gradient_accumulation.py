"""The gradient of a step does not depend on `micro_batch`."""

import functools
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fold_bringup.bench.train import wandering
from fold_core.config import read_yaml
from fold_trainer.batches import Batches
from fold_trainer.corpus import Corpus
from fold_trainer.recipe import RECIPES, Source
from fold_trainer.samples import Samples
from fold_trainer.start import Start
from fold_trainer.stepper import Stepper
from fold_trainer.team import Team
from fold_trainer.workers import Crew

# It enables every random augmentation.
AUGMENTATION = read_yaml(Path(__file__).parents[3] / "config/real_finetune.yaml")["augmentation"]


@pytest.fixture(scope="module")
def compute_gradient(tiny, tmp_path_factory):
    """The data has four garment types, targets for every head, and unequal importance weights."""
    directory = tmp_path_factory.mktemp("accumulation")
    changes = {
        "architecture": tiny.updated({"geometry_head": True}, "test").model_dump(),
        "augmentation": AUGMENTATION,
        "compile": False,
        "bfloat16": False,
    }
    base_recipe = RECIPES["small"].updated(changes, "test")
    start = Start.of_recipe(base_recipe)
    with torch.no_grad():  # zero-initialised gates would block most gradients
        for weight in start.network.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    episodes = [wandering(seed) for seed in range(8)]
    corpus = Corpus(Source(path=directory), episodes, base_recipe, start.image_size, 30, Crew(1))
    samples = Samples([corpus], base_recipe, start.image_size)
    statistics, tokenizer = start.fitted(samples)

    @functools.cache
    def compute(batch, micro_batch, seed):
        sizes = {"batch": batch, "micro_batch": micro_batch, "seed": seed}
        recipe = base_recipe.updated(sizes, "test")
        team = Team("cpu")
        batches = Batches(samples, recipe, start.units, statistics, tokenizer, team.device)
        stepper = Stepper(start.network, recipe, team)
        start.network.zero_grad()
        with mock.patch.object(stepper.learner, "update", return_value=0.0):
            next(stepper.run(batches, 1, directory))
        return {name: weight.grad for name, weight in start.network.named_parameters()}

    return compute


@settings(max_examples=12)
@given(batch=st.integers(2, 12), micro_batch=st.integers(1, 11), seed=st.integers(0, 1000))
@example(batch=12, micro_batch=4, seed=0)
@example(batch=7, micro_batch=1, seed=1)
def test_gradient_is_independent_of_micro_batch(compute_gradient, batch, micro_batch, seed):
    expected = compute_gradient(batch, batch, seed)

    accumulated = compute_gradient(batch, micro_batch, seed)

    assert expected["current_heads.geometry.weight"].any()
    for name, gradient in expected.items():
        tolerance = 1e-4 * float(gradient.abs().max()) + 1e-7
        np.testing.assert_allclose(accumulated[name], gradient, atol=tolerance, err_msg=name)
