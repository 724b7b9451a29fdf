"""Converts a checkpoint saved by the paper's code (Orbax) into one of ours, without JAX."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore
import torch

from fold_core.errors import FoldbotError, reading
from fold_core.files import read_json
from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import Knobs
from fold_core.units import Units
from fold_policy import checkpoint
from fold_policy.card import Card
from fold_policy.foreign import paper_layout
from fold_policy.statistics import Statistics

_KNOB_NAMES = {
    "actions_to_execute": "execute_steps",
    "k_execute": "playback_stretch",
    "actions_to_keep": "anchor_steps",
    "time_threshold_inpaint": "inpaint_until",
    "cfg_scale": "guidance_scale",
    "noise_temperature": "temperature",
    "num_rollout_candidates": "candidates",
    "num_steps": "euler_steps",
    "explore_noise_scale": "explore_noise",
}
# The paper's tuned values, for a checkpoint that does not carry its own.
_SIM_KNOBS = (
    Knobs(anchor_steps=6, inpaint_until=0.4, guidance_scale=7, temperature=0.9, candidates=2),
    Knobs(inpaint_until=0.4, guidance_scale=7, candidates=3),
    Knobs(execute_steps=3, guidance_scale=9, candidates=3),
    Knobs(execute_steps=3, guidance_scale=7, candidates=3),
)
_REAL_KNOBS = (Knobs(anchor_steps=1, temperature=0.9),) * len(GARMENT_TYPES)


def open_arrays(folder: Path) -> dict[str, tensorstore.TensorStore]:
    """Every array under `params/`, by name, not yet read."""
    params = folder.resolve() / "params"
    with reading(params / "_METADATA"):
        metadata = read_json(params / "_METADATA")
        paths = [
            [str(key["key"]) for key in entry["key_metadata"]]
            for entry in metadata["tree_metadata"].values()
        ]
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{params}/"}}
    driver, context = "zarr3" if metadata.get("use_zarr3") else "zarr", tensorstore.Context()
    arrays = {}
    for path in paths:
        name = "/".join(path).removeprefix("params/").removesuffix("/value")
        spec = {"driver": driver, "kvstore": store | {"path": ".".join(path)}}
        with reading(f"{folder}: {name}"):
            # By default a lost chunk would be read as zeros.
            strict = spec | {"fill_missing_data_reads": False}
            arrays[name] = tensorstore.open(strict, read=True, context=context).result()
    if (rows := arrays.get(paper_layout.ADVANTAGE_ROWS)) is not None and rows.shape[:1] == (3,):
        arrays[paper_layout.ADVANTAGE_ROWS] = rows[:2]  # older runs had one more dead row
    return arrays


def convert(folder: Path, out: Path) -> None:
    arrays = open_arrays(folder)
    shapes = {name: tuple(array.shape) for name, array in arrays.items()}
    architecture = paper_layout.infer_architecture(shapes, folder)
    is_sim = architecture.advantage
    card = Card(
        architecture=architecture,
        units=Units.RADIANS if is_sim else Units.DEGREES,
        rate_hz=30 if is_sim else 20,
        knobs=dict(zip(GARMENT_TYPES, _SIM_KNOBS if is_sim else _REAL_KNOBS, strict=True)),
        trained_heads=("garment_type", "completion", *["success"] * is_sim),
    )
    card, statistics = _with_tuned_knobs(card, folder), _statistics(folder)
    # The paper's code rounds every weight to bfloat16 as it loads, so nothing is lost here.
    network = checkpoint.skeleton(architecture).bfloat16()
    wanted = paper_layout.views(architecture, network.state_dict())
    checkpoint.check_shapes(
        folder, shapes, {k: paper_layout.shape_of(v) for k, v in wanted.items()}
    )
    weights = network.to_empty(device="cpu").state_dict()
    views = paper_layout.views(architecture, weights)
    # Memory is claimed only as it is filled, so the largest buffers come while most is still free.
    for name in sorted(views, key=lambda name: -math.prod(shapes[name])):
        with reading(f"{folder}: {name}"):
            _copy(arrays[name], views[name])
    checkpoint.save(out, card, weights, statistics)


def _copy(array: tensorstore.TensorStore, view: paper_layout.View) -> None:
    """One stored chunk at a time: the largest array is 4.8 GB."""
    chunk_shape: Any = array.chunk_layout.read_chunk.shape
    axes = zip(array.shape, chunk_shape, strict=True)
    cuts = [[slice(i, min(i + step, size)) for i in range(0, size, step)] for size, step in axes]
    for region in itertools.product(*cuts):
        block = np.empty([cut.stop - cut.start for cut in region], np.uint16)
        rounded = tensorstore.array(block.view(tensorstore.bfloat16.numpy_dtype), copy=False)
        rounded.write(tensorstore.cast(array[region], tensorstore.bfloat16)).result()
        values = torch.from_numpy(block).view(torch.bfloat16)
        if isinstance(view, list):
            for layer, value in zip(view[region[0]], values, strict=True):
                layer[region[1:]] = value
        else:
            view[region] = values


def _statistics(folder: Path) -> Statistics:
    paths = sorted(folder.glob("assets/*/norm_stats.json"))
    if len(paths) != 1:
        raise FoldbotError(f"{folder} needs exactly one assets/*/norm_stats.json, not {len(paths)}")
    with reading(paths[0]):
        stats = read_json(paths[0])["norm_stats"]
        state, actions = stats["state"], stats["actions"]
        per_step = [actions[f"per_timestamp_{name}"] for name in ("mean", "std")]
        tables = [state["q01"], state["q99"], *per_step, actions["action_correlation_cholesky"]]
        return Statistics(*(np.array(table, dtype=float) for table in tables))


def _with_tuned_knobs(card: Card, folder: Path) -> Card:
    path = folder / "assets/inference_config.json"
    if not path.exists():
        return card
    with reading(path):
        settings: dict[str, Any] = read_json(path)
        if "per_garment_type" not in settings and settings.keys() & _KNOB_NAMES.keys():
            tuned = dict.fromkeys(map(str, GARMENT_TYPES), settings)  # the older, flat format
        else:
            tuned = settings["per_garment_type"]
        knobs = {
            garment_type: {
                ours: theirs[name] for name, ours in _KNOB_NAMES.items() if name in theirs
            }
            for garment_type, theirs in tuned.items()
        }
    return card.updated({"knobs": knobs}, path)
