"""Optimiser state follows a parameter's name when the set of trained parameters changes."""

import pytest
import torch
from format_fixtures import extract_format_fixtures
from safetensors.torch import load_file

from fold_trainer.learner import Learner, choose_trained
from fold_trainer.runs import Run
from fold_trainer.start import Start

NO_SUCCESS_LOSS = {"losses": {"success": 0}}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return extract_format_fixtures(tmp_path_factory.mktemp("formats")) / "run"


def make_learner(run_directory, changes):
    recipe = Run.load(run_directory / "run.json").recipe.updated(changes, "test")
    network = Start.of_checkpoint(run_directory / "checkpoint").network
    choose_trained(network, recipe)
    return Learner(network, recipe)


def apply_random_gradients(learner):
    """A parameter's gradient depends only on its name and the step, and is never clipped."""
    for name, weight in learner.network.named_parameters():
        generator = torch.Generator().manual_seed(sum(name.encode()) + learner.step)
        if weight.requires_grad:
            weight.grad = 1e-3 * torch.randn(weight.shape, generator=generator)
    learner.update()


@pytest.mark.parametrize(
    ("before", "after", "changed_prefix"),
    [
        ({}, NO_SUCCESS_LOSS, "current_heads.success."),
        (NO_SUCCESS_LOSS, {}, "current_heads.success."),
        ({"freeze_vision": True}, {}, "vision."),
    ],
)
def test_changing_the_trained_parameters_keeps_the_state_of_the_others(
    run_directory, tmp_path, before, after, changed_prefix
):
    uninterrupted = make_learner(run_directory, before)
    apply_random_gradients(uninterrupted)
    uninterrupted.save(tmp_path / "state.safetensors")
    resumed = make_learner(run_directory, after)

    resumed.restore(tmp_path / "state.safetensors")

    torch.testing.assert_close(resumed.averaged(), uninterrupted.averaged())
    apply_random_gradients(uninterrupted)
    apply_random_gradients(resumed)
    for name, expected in uninterrupted.averaged().items():
        if not name.startswith(changed_prefix):
            assert resumed.averaged()[name].equal(expected), name


def test_changing_the_optimiser_restarts_only_the_matrices_state(run_directory, tmp_path):
    learner = make_learner(run_directory, {"optimiser": {"kind": "adamw"}})

    learner.restore(run_directory / "state.safetensors")

    apply_random_gradients(learner)
    learner.save(tmp_path / "state.safetensors")
    state = load_file(tmp_path / "state.safetensors")
    matrix = next(
        name
        for name, weight in learner.network.named_parameters()
        if ".layers." in name and weight.ndim == 2
    )
    assert state["optimiser/AdamW/action_out.weight/step"] == 3
    assert state[f"optimiser/AdamW/{matrix}/step"] == 1


@pytest.mark.parametrize("changes", [{}, NO_SUCCESS_LOSS])
def test_index_keyed_state_is_assigned_to_the_parameters_that_wrote_it(
    run_directory, tmp_path, changes
):
    stored = load_file(run_directory / "state.safetensors")
    # With the stored recipe, the parameter order is the one that the indices refer to.
    writer = make_learner(run_directory, {})
    names = {weight: name for name, weight in writer.network.named_parameters()}
    learner = make_learner(run_directory, changes)

    learner.restore(run_directory / "state.safetensors")

    learner.save(tmp_path / "state.safetensors")
    migrated = load_file(tmp_path / "state.safetensors")
    compared_count = 0
    for key, expected in stored.items():
        if not key.startswith("optimiser"):
            continue
        prefix, index, field = key.split("/")
        optimiser = writer._optimisers[int(prefix[-1])]
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        name = names[weights[int(index)]]
        if learner.network.get_parameter(name).requires_grad:
            assert migrated[f"optimiser/{type(optimiser).__name__}/{name}/{field}"].equal(expected)
            compared_count += 1
    assert compared_count > 100
