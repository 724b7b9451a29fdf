"""Starting points for training: LeRobot's pi0.5, and SigLIP as transformers stores it.

Both use transformers' names and keep apart the projections that we fuse. As for the paper's
checkpoints, each mapping is a table of views into our own tensors.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from torch import Tensor

from fold_core.errors import FoldbotError
from fold_core.robot import JOINTS
from fold_policy.card import WEIGHTS_FILE
from fold_policy.checkpoint import check_shapes, opened
from fold_policy.network.model import Network

_PALIGEMMA = "paligemma_with_expert.paligemma.model"
_EXPERT = "paligemma_with_expert.gemma_expert.model"
_VISION_LAYER = {
    "attention_norm": "layer_norm1",
    "mlp_norm": "layer_norm2",
    "out": "self_attn.out_proj",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
}
_PI05_DENSE = {
    "vision.head": f"{_PALIGEMMA}.multi_modal_projector.linear",
    "action_in": "action_in_proj",
    "action_out": "action_out_proj",
    "time_in": "time_mlp_in",
    "time_out": "time_mlp_out",
}
# pi0.5 pads actions to 32 joints. Ours are the first twelve along this axis.
_JOINT_AXIS = {"action_in_proj.weight": 1, "action_out_proj.weight": 0, "action_out_proj.bias": 0}


def load_siglip(network: Network, folder: Path) -> None:
    """Fill the vision tower, all but its output projection, from a transformers checkpoint."""
    from transformers import SiglipVisionConfig  # takes seconds to import

    # The number of heads is the one size that no weight's shape reveals.
    heads = SiglipVisionConfig.from_pretrained(folder).num_attention_heads
    if heads != network.architecture.vision.heads:
        raise FoldbotError(f"{folder} has {heads} heads, not {network.architecture.vision.heads}")
    views = _siglip_views(network, network.state_dict())
    _fill(views, folder, lambda name: name.removeprefix("vision_model."))


def load_pi05(network: Network, folder: Path) -> None:
    """Fill all three towers. What pi0.5 lacks keeps its fresh value; its vocabulary is dropped."""
    ours = network.state_dict()
    views = {f"{_PALIGEMMA}.vision_tower.{k}": v for k, v in _siglip_views(network, ours).items()}
    for kind in ("weight", "bias"):
        views |= {
            f"{theirs}.{kind}": ours[f"{name}.{kind}"] for name, theirs in _PI05_DENSE.items()
        }
    views |= _gemma_views(network, ours)
    _fill(views, folder, lambda name: name.removeprefix("model.").replace(".vision_model.", "."))


def _siglip_views(network: Network, ours: Mapping[str, Tensor]) -> dict[str, Tensor]:
    views = {"embeddings.position_embedding.weight": ours["vision.positions"]}
    for kind in ("weight", "bias"):
        views[f"embeddings.patch_embedding.{kind}"] = ours[f"vision.stem.0.{kind}"]
        views[f"post_layernorm.{kind}"] = ours[f"vision.norm.{kind}"]
        for index in range(network.architecture.vision.depth):
            mine, layer = f"vision.layers.{index}", f"encoder.layers.{index}"
            for name, theirs in _VISION_LAYER.items():
                views[f"{layer}.{theirs}.{kind}"] = ours[f"{mine}.{name}.{kind}"]
            for letter, part in zip("qkv", ours[f"{mine}.qkv.{kind}"].chunk(3), strict=True):
                views[f"{layer}.self_attn.{letter}_proj.{kind}"] = part
    return views


def _gemma_views(network: Network, ours: Mapping[str, Tensor]) -> dict[str, Tensor]:
    size, prefix, views = network.architecture, f"{_PALIGEMMA}.language_model", {}
    projections = {
        "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "out": ("self_attn.o_proj",),
        "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
        "down": ("mlp.down_proj",),
    }
    for tower, theirs in (("prefix", prefix), ("expert", _EXPERT)):
        for index in range(size.depth):
            for fused, names in projections.items():
                weight = ours[f"{tower}.layers.{index}.{fused}.weight"]
                cuts = [-2 * size.head_size, -size.head_size]
                parts = weight.tensor_split(cuts) if fused == "qkv" else weight.chunk(len(names))
                for name, part in zip(names, parts, strict=True):
                    views[f"{theirs}.layers.{index}.{name}.weight"] = part
    kinds = ("input_layernorm", "post_attention_layernorm")
    norms = [*(f"layers.{index}.{kind}" for index in range(size.depth) for kind in kinds), "norm"]
    for row, norm in enumerate(norms):
        views[f"{prefix}.{norm}.weight"] = ours["prefix.norm_scales"][row]
        for kind in ("weight", "bias"):
            views[f"{_EXPERT}.{norm}.dense.{kind}"] = ours[f"expert.modulation.{kind}"].chunk(
                len(norms)
            )[row]
    return views


def _fill(views: Mapping[str, Tensor], folder: Path, canonical: Callable[[str], str]) -> None:
    with opened(folder / WEIGHTS_FILE) as file:
        keys = {canonical(key): key for key in file.keys()}  # noqa: SIM118 (not a dict)

        def read(name: str) -> Tensor:
            values: Tensor = file.get_tensor(keys[name])
            return (
                values.split(len(JOINTS), _JOINT_AXIS[name])[0] if name in _JOINT_AXIS else values
            )

        found = {
            name: tuple(
                read(name).shape if name in _JOINT_AXIS else file.get_slice(key).get_shape()
            )
            for name, key in keys.items()
        }
        check_shapes(folder, found, {name: tuple(view.shape) for name, view in views.items()})
        if deeper := [name for name in keys.keys() - views.keys() if _is_tower_layer(name)]:
            raise FoldbotError(f"{folder} has more layers than this architecture: {min(deeper)}")
        for name, view in views.items():
            view.copy_(read(name))


def _is_tower_layer(name: str) -> bool:
    return ".layers." in name and not name.startswith("text_model.")
