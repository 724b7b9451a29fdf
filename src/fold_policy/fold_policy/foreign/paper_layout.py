"""Where each array of the paper's checkpoints lives in our network.

The mapping is a set of views into our own tensors, shaped as the paper stores them. That one table
gives the shapes to expect, the place to copy each array to, and the way back.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from fold_core.errors import FoldbotError
from fold_core.knobs import HORIZON
from fold_core.robot import JOINTS
from fold_policy.architecture import Architecture

type View = Tensor | list[Tensor]  # a list is stacked on the array's first axis

_IMG, _LLM = "PaliGemma/img", "PaliGemma/llm"
_BLOCK = f"{_IMG}/Transformer/encoderblock"
_ATTENTION = f"{_BLOCK}/MultiHeadDotProductAttention_0"
ADVANTAGE_ROWS = "advantage_embeddings/embedding"

_TABLES = {
    "current_query": "success_query_token",
    "state_tokens": "state_embedding/embedding",
    "garment_tokens": "garment_type_input_embedding/embedding",
    "garment_conditions": "garment_type_adarms_embedding/embedding",
    "advantage_condition": "advantage_adarms_vec",
    "flow_query": "wm_flow_query_token",
    "fast_query": "wm_fast_query_token",
    "fast_tokens": "fast_token_embedding/embedding",
}
_DENSE = {
    "vision.head": f"{_IMG}/head",
    "action_in": "action_in_proj",
    "action_out": "action_out_proj",
    "time_in": "time_mlp_in",
    "time_out": "time_mlp_out",
    "fast_out": "fast_token_proj",
}


def shape_of(view: View) -> tuple[int, ...]:
    return (len(view), *view[0].shape) if isinstance(view, list) else tuple(view.shape)


def unused_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    """Arrays that the paper's code saves and never reads."""
    return {
        f"{_LLM}/embedder/input_embedding": (1, architecture.prefix.width),
        "action_correlation_cholesky": (HORIZON * len(JOINTS),) * 2,
    }


def views(architecture: Architecture, ours: Mapping[str, Tensor]) -> dict[str, View]:
    """`ours` is a state dict, or anything shaped like one, such as the gradients."""
    found: dict[str, View] = {
        theirs: ours[name] for name, theirs in _TABLES.items() if name in ours
    }
    heads = {
        name.removesuffix(".weight"): f"{name.split('.')[1]}_head"
        for name in ours
        if "_heads." in name and name.endswith(".weight")
    }
    for name, theirs in (_DENSE | heads).items():
        if f"{name}.weight" in ours:
            found[f"{theirs}/kernel"] = ours[f"{name}.weight"].T
            found[f"{theirs}/bias"] = ours[f"{name}.bias"]
    for index, kind in enumerate("kv"):
        found[f"kv_transform/{kind}_coeffs"] = ours["mixer.weights"][index]
        found[f"kv_transform/{kind}_bias"] = ours["mixer.biases"][index, :, None]
    if architecture.advantage:
        token = ours["advantage_token"][0]
        found[ADVANTAGE_ROWS] = [token, torch.zeros_like(token)]  # the second row is dead
    return found | _vision(architecture, ours) | _towers(architecture, ours)


def _vision(architecture: Architecture, ours: Mapping[str, Tensor]) -> dict[str, View]:
    def layers(name: str) -> list[Tensor]:
        return [ours[f"vision.layers.{index}.{name}"] for index in range(architecture.vision.depth)]

    heads = (architecture.vision.heads, -1)
    found: dict[str, View] = {
        f"{_IMG}/embedding/kernel": ours["vision.stem.0.weight"].permute(2, 3, 1, 0),
        f"{_IMG}/embedding/bias": ours["vision.stem.0.bias"],
        f"{_IMG}/pos_embedding": ours["vision.positions"][None],
        f"{_IMG}/Transformer/encoder_norm/scale": ours["vision.norm.weight"],
        f"{_IMG}/Transformer/encoder_norm/bias": ours["vision.norm.bias"],
        f"{_ATTENTION}/out/kernel": [w.T.unflatten(0, heads) for w in layers("out.weight")],
        f"{_ATTENTION}/out/bias": layers("out.bias"),
    }
    for index, (norm, dense) in enumerate([("attention_norm", "up"), ("mlp_norm", "down")]):
        found[f"{_BLOCK}/LayerNorm_{index}/scale"] = layers(f"{norm}.weight")
        found[f"{_BLOCK}/LayerNorm_{index}/bias"] = layers(f"{norm}.bias")
        found[f"{_BLOCK}/MlpBlock_0/Dense_{index}/kernel"] = [
            w.T for w in layers(f"{dense}.weight")
        ]
        found[f"{_BLOCK}/MlpBlock_0/Dense_{index}/bias"] = layers(f"{dense}.bias")
    for index, name in enumerate(("query", "key", "value")):
        kernels, biases = layers("qkv.weight"), layers("qkv.bias")
        found[f"{_ATTENTION}/{name}/kernel"] = [
            w.chunk(3)[index].T.unflatten(1, heads) for w in kernels
        ]
        found[f"{_ATTENTION}/{name}/bias"] = [b.chunk(3)[index].view(heads) for b in biases]
    return found


def _towers(architecture: Architecture, ours: Mapping[str, Tensor]) -> dict[str, View]:
    found: dict[str, View] = {}
    heads = (-1, architecture.head_size)
    for tower, tag in (("prefix", ""), ("expert", "_1")):
        qkv, out, gate_up, down = (
            [ours[f"{tower}.layers.{index}.{name}.weight"] for index in range(architecture.depth)]
            for name in ("qkv", "out", "gate_up", "down")
        )
        qkv = [w.unflatten(0, heads).mT for w in qkv]
        found |= {
            f"{_LLM}/layers/attn/q_einsum{tag}/w": [w[:-2] for w in qkv],
            f"{_LLM}/layers/attn/kv_einsum{tag}/w": [w[-2:, None] for w in qkv],
            f"{_LLM}/layers/attn/attn_vec_einsum{tag}/w": [w.T.unflatten(0, heads) for w in out],
            f"{_LLM}/layers/mlp{tag}/gating_einsum": [w.unflatten(0, (2, -1)).mT for w in gate_up],
            f"{_LLM}/layers/mlp{tag}/linear": [w.T for w in down],
        }
    per_norm = (2 * architecture.depth + 1, -1)
    kernels = ours["expert.modulation.weight"].unflatten(0, per_norm).mT
    biases = ours["expert.modulation.bias"].view(per_norm)
    norms: dict[str, slice | int] = {
        "layers/pre_attention_norm": slice(0, -1, 2),
        "layers/pre_ffw_norm": slice(1, -1, 2),
        "final_norm": -1,
    }
    for name, rows in norms.items():
        found[f"{_LLM}/{name}/scale"] = ours["prefix.norm_scales"][rows]
        found[f"{_LLM}/{name}_1/Dense_0/kernel"] = kernels[rows]
        found[f"{_LLM}/{name}_1/Dense_0/bias"] = biases[rows]
    return found


def infer_architecture(shapes: Mapping[str, tuple[int, ...]], source: object) -> Architecture:
    """Sizes and variant, from the arrays' names and shapes.

    XSA and the top image's rotation leave no trace in them, and are set as the paper's code sets
    them for that variant.
    """

    def shape(name: str, axes: int) -> tuple[int, ...]:
        if name not in shapes:
            raise FoldbotError(f"{source}: {name} is missing")
        if len(shapes[name]) != axes:
            raise FoldbotError(f"{source}: {name} has shape {list(shapes[name])}, not {axes} axes")
        return shapes[name]

    def has(*parts: str) -> bool:
        return any(part in name for name in shapes for part in parts)

    patch = shape(f"{_IMG}/embedding/kernel", 4)[0]
    side = patch * round(shape(f"{_IMG}/pos_embedding", 3)[1] ** 0.5)
    vision_depth, vision_width, vision_heads, _ = shape(f"{_ATTENTION}/query/kernel", 4)
    depth, heads, _, head_size = shape(f"{_LLM}/layers/attn/q_einsum/w", 4)
    prefix, expert = (
        dict(zip(("mlp", "width"), shape(f"{_LLM}/layers/mlp{tag}/linear", 3)[1:], strict=True))
        for tag in ("", "_1")
    )
    vision_mlp = shape(f"{_BLOCK}/MlpBlock_0/Dense_0/kernel", 3)[2]
    is_sim = has("advantage", "wm_")
    vision = {"width": vision_width, "depth": vision_depth, "heads": vision_heads}
    sizes = {
        "vision": vision | {"mlp": vision_mlp, "patch": patch, "image": (side, side)},
        "prefix": prefix,
        "expert": expert,
        "depth": depth,
        "heads": heads,
        "head_size": head_size,
        "state_bins": shape(_TABLES["state_tokens"], 2)[0],
        "fast_vocabulary": shape(_TABLES["fast_tokens"], 2)[0],
        "keypoint_head": is_sim or has("keypoint_distance_head"),
    }
    variant = dict.fromkeys(("xsa", "rotate_top_image", "advantage", "future_heads"), is_sim)
    return Architecture.parse(sizes | variant, source)
