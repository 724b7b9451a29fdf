"""One training step against the paper's own code: every term, the total and every gradient."""

import json

import numpy as np
import pytest
import torch

from fold_policy import sources
from fold_policy.foreign import paper_layout
from fold_policy.network.model import Inputs
from fold_trainer.learner import choose_trained
from fold_trainer.losses import Batch, is_advantaged, loss_terms, row_weights, total_loss
from fold_trainer.recipe import RECIPES, LossWeights
from fold_trainer.start import Start

pytestmark = pytest.mark.golden

TOLERANCE = 2e-4


def batch_of(case, statistics):
    given = {key: torch.tensor(value) for key, value in case.items()}
    garment, ones = given["garment_id"].long(), torch.ones(len(case["state"]))
    state = torch.tensor(statistics.normalise_state(case["state"])).float()
    actions = torch.tensor(statistics.normalise_chunk(case["actions"], case["state"])).float()
    torch.testing.assert_close(state, given["state_normalized"], rtol=0, atol=1e-5)
    torch.testing.assert_close(actions, given["actions_normalized"], rtol=0, atol=1e-4)
    targets = {"garment_type": torch.eye(4)[garment], "completion": given["completion_target"]}
    advantaged = None
    if "advantage" in case:
        advantaged = is_advantaged(given["advantage"], given["advantage_uniform"])
        assert advantaged.tolist() == case["advantage_active"].tolist()
        np.testing.assert_array_equal(case["success_future_target"], case["success_target"])
        targets |= {name: given[f"{name}_target"] for name in ("success", "checkpoint", "ttc")}
        targets["future_completion"] = given["completion_future_target"]
        for ours, theirs in (("keypoint", "distance"), ("future_keypoint", "distance_future")):
            mask = given[f"keypoint_{theirs}_mask"]
            targets[ours] = given[f"keypoint_{theirs}_target"].where(mask, torch.nan)
    debias = ("success_debias_weight", "checkpoint_debias_weight", "ttc_weight_scale")
    return Batch(
        inputs=Inputs(
            given["image_resized"],
            state,
            garment,
            advantaged=advantaged,
            fast_tokens=given["fast_tokens"].long(),
            has_fast_token=given["fast_token_mask"],
        ),
        actions=actions,
        has_action=~given["action_is_pad"],
        noise=given["noise"].transpose(0, 1),
        time=given["time"].T,
        targets={name: values.reshape(len(garment), -1) for name, values in targets.items()},
        row_weights=row_weights(given["is_weight"], *(given.get(key, ones) for key in debias)),
    )


def test_losses_and_gradients(variant):
    case = dict(np.load(variant / "cases/loss.npz"))
    weights = json.loads((variant / "config.json").read_text())["loss_weights"]
    start = Start.of_checkpoint(sources.resolve(str(variant / "checkpoint")))
    network, batch = start.network.requires_grad_(True), batch_of(case, start.statistics)
    choose_trained(network, RECIPES["full"])

    terms = loss_terms(network, batch)
    for name in weights:
        ours, theirs = terms[name].per_sample.detach(), case[f"per_sample/{name}"]
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE, err_msg=name)

    # The paper's code drops failures' completion inside the loss; ours leaves the target unknown.
    if "success" in batch.targets:
        for name in ("completion", "future_completion"):
            batch.targets[name] = batch.targets[name].where(
                batch.targets["success"] > 0.5, torch.nan
            )
    total = total_loss(loss_terms(network, batch), weights)
    assert total.item() == pytest.approx(case["total"], abs=TOLERANCE)

    total.backward()
    gradients = {
        name: torch.zeros_like(weight) if weight.grad is None else weight.grad
        for name, weight in network.named_parameters()
    }
    norm = torch.nn.utils.get_total_norm(gradients.values())
    assert norm.item() == pytest.approx(case["grad_norm"], rel=TOLERANCE)
    views = paper_layout.views(network.architecture, gradients)
    for name, theirs in np.load(variant / "cases/loss_grads.npz").items():
        if name in paper_layout.unused_shapes(network.architecture):
            assert not theirs.any()
            continue
        ours = torch.stack(views[name]) if isinstance(views[name], list) else views[name]
        limit = 1e-3 * abs(theirs).max() + 1e-7
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, err_msg=name)


def test_the_default_weights_are_the_papers(golden):
    theirs = json.loads((golden / "model/sim/config.json").read_text())["loss_weights"]
    assert LossWeights().model_dump(exclude={"geometry"}) == theirs
