"""Fine-tuning with LoRA and activation checkpointing, and the choice of those for a GPU."""

import numpy as np
import pytest
import torch

from fold_bringup.bench.train import wandering
from fold_core.errors import FoldbotError
from fold_policy import checkpoint
from fold_policy.network.model import Network
from fold_trainer import gpu_memory
from fold_trainer.batches import Batches
from fold_trainer.corpus import Corpus
from fold_trainer.lora import add_adapters, merge_adapters
from fold_trainer.losses import loss_terms
from fold_trainer.recipe import RECIPES, Source
from fold_trainer.samples import Samples
from fold_trainer.start import Start
from fold_trainer.stepper import Stepper
from fold_trainer.team import Team
from fold_trainer.workers import Crew

SETTINGS = {
    "steps": 4,
    "batch": 4,
    "optimiser": {"rate": 0.01, "warm_up_steps": 0, "ema": 0},
    "compile": False,
    "bfloat16": False,
    "lora_rank": 2,
}
RECIPE = RECIPES["full"].updated(SETTINGS, "test")


@pytest.fixture(scope="module")
def batches(tiny_checkpoint, tmp_path_factory):
    start = Start.of_checkpoint(tiny_checkpoint)
    source = Source(path=tmp_path_factory.mktemp("source"))
    corpus = Corpus(source, list(map(wandering, range(8))), RECIPE, start.image_size, 30, Crew(1))
    samples = Samples([corpus], RECIPE, start.image_size)
    return Batches(samples, RECIPE, start.units, *start.fitted(samples), torch.device("cpu"))


@pytest.fixture
def train_to_step(tiny_checkpoint, batches, tmp_path):
    def train(last_step, state=None, **changes):
        network = Start.of_checkpoint(tiny_checkpoint).network
        stepper = Stepper(network, RECIPE.updated(changes, "test"), Team("cpu"))
        if state:
            stepper.learner.restore(state)
        list(stepper.run(batches, last_step, tmp_path))
        return stepper.learner

    return train


@torch.no_grad()
def compute_action_losses(network, batches):
    return loss_terms(network, batches.draw(4, np.random.default_rng(0)))["action"].per_sample


def test_the_merged_weights_compute_what_the_adapted_network_does(train_to_step, batches, tiny):
    learner = train_to_step(3)
    merged = checkpoint.skeleton(tiny)

    merged.load_state_dict(learner.averaged(), assign=True)

    expected = compute_action_losses(learner.network, batches)
    torch.testing.assert_close(compute_action_losses(merged, batches), expected)


@pytest.mark.parametrize(
    ("name", "expected_rank"),
    [
        ("prefix.layers.0.gate_up.weight", 2),
        ("expert.layers.1.qkv.weight", 2),
        ("expert.modulation.weight", 2),
        ("vision.layers.0.up.weight", 0),
        ("action_out.weight", 12),
    ],
)
def test_the_rank_of_each_weights_change(train_to_step, name, expected_rank):
    change = train_to_step(4).averaged()[name] - train_to_step(0).averaged()[name]

    assert torch.linalg.matrix_rank(change, atol=1e-5) == expected_rank


def test_only_frozen_matrices_are_in_bfloat16_and_merging_gives_float32(tiny):
    network = Network(tiny)

    add_adapters(network, 2, torch.bfloat16, seed=0)

    assert network.prefix.layers[0].down.weight.dtype == torch.bfloat16
    assert {weight.dtype for weight in network.parameters() if weight.requires_grad} == {
        torch.float32
    }
    assert {weight.dtype for weight in merge_adapters(network.state_dict()).values()} == {
        torch.float32
    }


def test_a_resumed_run_ends_with_the_same_weights(train_to_step, tmp_path):
    train_to_step(2).save(tmp_path / "state.safetensors")

    resumed = train_to_step(4, tmp_path / "state.safetensors")

    torch.testing.assert_close(resumed.averaged(), train_to_step(4).averaged())


def test_an_ordinary_checkpoint_replaces_the_base_and_clears_the_adapters(train_to_step):
    learner = train_to_step(2)
    expected = train_to_step(2, lora_rank=0).averaged()

    learner.take_weights(expected)

    torch.testing.assert_close(learner.averaged(), expected)


def test_activation_checkpointing_recomputes_layers_and_changes_no_weight(train_to_step):
    def train_and_count_saved_elements(checkpointing):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            return train_to_step(2, activation_checkpointing=checkpointing).averaged(), sum(sizes)

    plain_weights, plain_count = train_and_count_saved_elements(False)
    weights, count = train_and_count_saved_elements(True)

    torch.testing.assert_close(weights, plain_weights)
    assert count < plain_count / 2


@pytest.fixture
def choose_for_memory(monkeypatch):
    def choose(memory_gb, preset="full", **configured):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(gpu_memory, "_get_memory_gb", lambda: memory_gb)
        return gpu_memory.choose_memory_settings(preset, "auto", configured)

    return choose


@pytest.mark.parametrize(
    ("memory_gb", "expected_rank", "expected_checkpointing"),
    [(85, 0, False), (48, 16, False), (24, 16, False), (16, 16, True)],
)
def test_the_full_preset_fits_itself_to_the_gpu(
    choose_for_memory, memory_gb, expected_rank, expected_checkpointing
):
    recipe = RECIPES["full"].updated(choose_for_memory(memory_gb), "test")

    assert recipe.lora_rank == expected_rank
    assert recipe.activation_checkpointing == expected_checkpointing


@pytest.mark.parametrize("arguments", [{"preset": "base"}, {"lora_rank": 0}, {"shard": True}])
def test_other_presets_and_explicit_choices_are_left_alone(choose_for_memory, arguments):
    assert choose_for_memory(24, **arguments) == {}


def test_a_gpu_that_is_too_small_is_refused(choose_for_memory):
    with pytest.raises(FoldbotError, match="the GPU has 8 GB"):
        choose_for_memory(8)
