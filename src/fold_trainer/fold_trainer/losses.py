"""Every loss term, per sample, and their reduction to the number that is differentiated."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fold_core.garments import GARMENT_TYPES
from fold_policy.network.model import Inputs, Network, activate

# For each head: the target that it learns, and the row weight that it uses.
HEADS = {
    "success": ("success", "success"),
    "checkpoint": ("checkpoint", "checkpoint"),
    "ttc": ("ttc", "ttc"),
    "completion": ("completion", "importance"),
    "garment_type": ("garment_type", "importance"),
    "keypoint_distance": ("keypoint", "importance"),
    "geometry": ("geometry", "importance"),
    "wm_fast_success": ("success", "success"),
    "wm_fast_completion": ("future_completion", "importance"),
    "wm_fast_keypoint": ("future_keypoint", "importance"),
    "wm_flow_success": ("success", "success"),
    "wm_flow_completion": ("future_completion", "importance"),
    "wm_flow_keypoint": ("future_keypoint", "importance"),
}
_READABLE_UNTIL = 0.5  # the FM heads learn only from chunks that are at most this much noise
_FULL_WEIGHT_FROM = 0.5
_NEAR, _NEAR_WEIGHT, _FAR_WEIGHT = 1.65, 5.0, 0.5  # in `targets.py`'s scale, 5 cm


class Batch(NamedTuple):
    inputs: Inputs
    actions: Tensor  # (B, HORIZON, 12), normalised
    has_action: Tensor  # (B, HORIZON): how much each step counts, from 0 to 1
    noise: Tensor  # (B, draws, HORIZON, 12)
    time: Tensor  # (B, draws)
    targets: dict[str, Tensor]  # each (B, size); NaN where unknown
    row_weights: dict[str, Tensor]  # each (B,)
    # Set in a micro-batch: its rows of the whole batch's `compute_loss_coefficients`.
    loss_coefficients: dict[str, Tensor] | None = None


class Term(NamedTuple):
    per_sample: Tensor  # (B,), 0 where it is not counted
    mean: Tensor  # of a micro-batch, its summand in the mean over the whole batch


def row_weights(
    importance: Tensor, success_debias: Tensor, checkpoint_debias: Tensor, ttc_scale: Tensor
) -> dict[str, Tensor]:
    return {
        "importance": importance,
        "success": importance * success_debias,
        "checkpoint": importance * checkpoint_debias,
        "ttc": importance * success_debias * ttc_scale,
    }


def is_advantaged(advantage: Tensor, uniform: Tensor) -> Tensor:
    """The gate: a good sample is more often shown as good, and a bad one never is."""
    return (advantage >= 0) & (uniform >= 0.5 - 0.2 * advantage.clamp(max=2))


def compute_loss_coefficients(batch: Batch) -> dict[str, Tensor]:
    """For each term, (B,) coefficients c such that its mean is sum(c * per_sample).

    They do not depend on the network, so they can be computed before a batch is split.
    """
    garment = batch.inputs.garment
    uniform = torch.full_like(batch.time[:, 0], 1 / len(garment))
    is_readable = (batch.time <= _READABLE_UNTIL).any(1)
    head_weights = {}
    for name, (target_name, weight_name) in HEADS.items():
        if target_name in batch.targets:
            is_counted = batch.targets[target_name].isfinite().any(-1)
            if name.startswith("wm_flow"):
                is_counted &= is_readable
            head_weights[name] = batch.row_weights[weight_name] * is_counted
    balanced = _balance_weights(torch.stack([*head_weights.values()]), garment)
    return {"action": uniform, "fast": uniform, **dict(zip(head_weights, balanced, strict=True))}


def loss_terms(network: Network, batch: Batch) -> dict[str, Term]:
    inputs, time = batch.inputs, batch.time
    prefix = network.encode(inputs)
    advantaged = torch.ones_like(time, dtype=torch.bool)
    if inputs.advantaged is not None:
        advantaged = advantaged & inputs.advantaged[:, None]
    actions, times = batch.actions[:, None], time[..., None, None]
    noisy = torch.lerp(actions, batch.noise, times)
    out = network.denoise(
        noisy,
        network.expert.modulate(network.condition(time, inputs.garment[:, None], advantaged)),
        prefix.cache,
        network.visible(prefix, advantaged),
    )
    misses = network.velocity(out, noisy, times) - (batch.noise - actions)
    if network.architecture.predicts_chunk:  # its velocity is divided by the time
        misses = misses * (times / _FULL_WEIGHT_FROM).clamp(max=1)
    errors = misses.square().mean((1, 3))
    per_sample = {"action": _mean_where(errors, batch.has_action)}
    if inputs.fast_tokens is not None and inputs.has_fast_token is not None:
        logits = prefix.heads["fast"].float().mT
        errors = functional.cross_entropy(logits, inputs.fast_tokens, reduction="none")
        per_sample["fast"] = _mean_where(errors, inputs.has_fast_token)

    for name, raw in (prefix.heads | network.future(out)).items():
        if name not in HEADS or HEADS[name][0] not in batch.targets:
            continue
        target = batch.targets[HEADS[name][0]]
        known = target.isfinite()
        target = target.nan_to_num()
        if name == "wm_flow_success":  # how far the chunk moves the estimate made without it
            target = target - prefix.heads["success"].float().sigmoid().detach()
        if name.startswith("wm_flow"):
            per_draw = _head_error(name, raw.float(), target[:, None], known[:, None])
            per_sample[name] = _mean_where(per_draw * (1 - time), time <= _READABLE_UNTIL)
        else:
            per_sample[name] = _head_error(name, raw.float(), target, known)
    coefficients = batch.loss_coefficients or compute_loss_coefficients(batch)
    return {
        name: Term(values, (coefficients[name] * values).sum())
        for name, values in per_sample.items()
    }


def total_loss(terms: Mapping[str, Term], weights: Mapping[str, float]) -> Tensor:
    return torch.stack([weights.get(name, 0.0) * term.mean for name, term in terms.items()]).sum()


def _head_error(name: str, raw: Tensor, target: Tensor, known: Tensor) -> Tensor:
    if name == "garment_type":  # the target is one-hot
        return -(raw.log_softmax(-1) * target).sum(-1)
    if name in ("success", "checkpoint", "wm_fast_success"):
        errors = functional.binary_cross_entropy_with_logits(raw, target, reduction="none")
    elif name == "geometry":
        errors = functional.smooth_l1_loss(raw, target, reduction="none", beta=0.1)
        # After twelve places on the table come four offsets from a hand. Near ones decide a pinch.
        is_near = target[:, 12:].unflatten(1, (-1, 3)).abs().amax(-1) < _NEAR
        emphasis = torch.where(is_near, _NEAR_WEIGHT, _FAR_WEIGHT).repeat_interleave(3, 1)
        errors = errors * functional.pad(emphasis, (12, 0), value=1)
    else:
        errors = (activate(name, raw) - target).square()
    return _mean_where(errors, known)


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis; 0 where the mask is empty."""
    return (values * mask).sum(-1) / mask.sum(-1).clamp(min=1)


def _balance_weights(weights: Tensor, garment: Tensor) -> Tensor:
    """Scale (heads, B) weights to a weighted mean per garment type, averaged over those present."""
    types = torch.arange(len(GARMENT_TYPES), device=garment.device)
    by_type = weights[:, None] * (garment == types[:, None])
    totals = by_type.sum(2, keepdim=True)
    type_counts = (totals > 0).sum(1).clamp(min=1)
    return (by_type / totals.where(totals > 0, 1)).sum(1) / type_counts
