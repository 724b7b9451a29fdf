"""Writes a checkpoint of random weights in the paper's Orbax layout, without JAX.

./foldbot run python benchmarks/random_orbax.py FOLDER     full size: 11 GB of float32
"""

import json
import math
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorstore

from fold_policy import checkpoint
from fold_policy.architecture import PRESETS, Architecture
from fold_policy.foreign import paper_layout

_LARGEST_CHUNK_BYTES = 2**31  # Orbax's default; it halves the longest axis of anything larger


def shapes_of(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    views = paper_layout.views(architecture, checkpoint.skeleton(architecture).state_dict())
    shapes = {name: paper_layout.shape_of(view) for name, view in views.items()}
    return shapes | paper_layout.unused_shapes(architecture)


def random_array(name: str, shape: tuple[int, ...]) -> np.ndarray:
    values = np.random.default_rng(list(name.encode())).random(shape, np.float32)
    values -= 0.5
    values *= 0.05
    return values


def write(
    folder: Path, shapes: Mapping[str, tuple[int, ...]], chunk_bytes: int = _LARGEST_CHUNK_BYTES
) -> None:
    params, tree = folder.resolve() / "params", {}
    for name, shape in shapes.items():
        keys, chunks = ("params", *name.split("/"), "value"), list(shape)
        while 4 * math.prod(chunks) > chunk_bytes:
            chunks[np.argmax(chunks)] = math.ceil(max(chunks) / 2)
        store = {"driver": "ocdbt", "base": f"file://{params}/", "path": ".".join(keys)}
        layout = {"shape": shape, "chunks": chunks, "dtype": "<f4", "compressor": {"id": "zstd"}}
        array = tensorstore.open(
            {"driver": "zarr", "kvstore": store, "metadata": layout}, create=True
        )
        values = random_array(name, shape)
        array.result().write(values, can_reference_source_data_indefinitely=True).result()
        tree[str(keys)] = {"key_metadata": [{"key": key, "key_type": 2} for key in keys]}
    (params / "_METADATA").write_text(json.dumps({"tree_metadata": tree, "use_zarr3": False}))
    state = {"q01": [-2.0] * 12, "q99": [2.0] * 12}
    actions = {
        "per_timestamp_mean": np.zeros((30, 12)).tolist(),
        "per_timestamp_std": np.full((30, 12), 0.05).tolist(),
        "action_correlation_cholesky": np.eye(360).tolist(),
    }
    path = folder / "assets/sim_rl/norm_stats.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"norm_stats": {"state": state, "actions": actions}}))


if __name__ == "__main__":
    write(Path(sys.argv[1]), shapes_of(PRESETS["full"]))
