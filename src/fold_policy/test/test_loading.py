"""Loading is strict: a damaged checkpoint stops with the name of what is wrong."""

import json
import logging
import shutil

import numpy as np
import pytest
import random_orbax
import safetensors.torch
import tensorstore
import torch

from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType
from fold_policy import checkpoint, sources
from fold_policy.card import Card
from fold_policy.foreign import paper_layout
from fold_policy.policy import Policy

MLP = "PaliGemma/llm/layers/mlp/gating_einsum"


def load(folder, *overrides):
    return Policy.load(sources.resolve(str(folder)), overrides, "cpu")


@pytest.fixture
def shapes(tiny):
    return random_orbax.shapes_of(tiny)


@pytest.fixture
def ours(tiny_checkpoint, tmp_path):
    return shutil.copytree(tiny_checkpoint, tmp_path / "ours")


def test_an_orbax_folder_in_many_chunks_loads_whole_and_is_converted_once(
    tmp_path, tiny, shapes, caplog
):
    random_orbax.write(tmp_path, shapes, chunk_bytes=3000)
    with caplog.at_level(logging.INFO):
        policy = load(tmp_path, "precision=float32")
        load(tmp_path)
    assert caplog.text.count("Converting") == 1
    assert caplog.text.count("xsa=true rotate_top_image=true units=radians") == 2
    assert policy.card.architecture == tiny
    assert policy.card.knobs[GarmentType.PANT_LONG].guidance_scale == 9
    for name, view in paper_layout.views(tiny, policy.network.state_dict()).items():
        loaded = torch.stack(view) if isinstance(view, list) else view
        stored = torch.tensor(random_orbax.random_array(name, shapes[name])).bfloat16().float()
        rows = 1 if name == paper_layout.ADVANTAGE_ROWS else None
        assert torch.equal(loaded[:rows], stored[:rows]), name


@pytest.mark.parametrize("keypoint_head", [True, False])
def test_the_real_variant_is_recognised_and_its_switches_can_be_overridden(
    tmp_path, tiny, keypoint_head
):
    off = dict.fromkeys(["xsa", "rotate_top_image", "advantage", "future_heads"], False)
    real = tiny.updated(off | {"keypoint_head": keypoint_head}, "real")
    random_orbax.write(tmp_path, random_orbax.shapes_of(real))
    card = load(tmp_path).card
    assert (card.architecture, card.units, card.rate_hz) == (real, "degrees", 20)
    policy = load(tmp_path, "xsa=true", "units=radians")
    assert (policy.network.expert.layers[0].xsa, policy.card.units) == (True, "radians")


def test_extra_arrays_and_a_third_advantage_row_are_accepted(tmp_path, tiny, shapes):
    random_orbax.write(tmp_path, shapes | {paper_layout.ADVANTAGE_ROWS: (3, 24), "spare": (2,)})
    assert load(tmp_path).card.architecture == tiny


@pytest.mark.parametrize(
    "name", [MLP, "wm_flow_query_token", "state_embedding/embedding", paper_layout.ADVANTAGE_ROWS]
)
def test_a_missing_orbax_array_is_named(tmp_path, shapes, name):
    del shapes[name]
    random_orbax.write(tmp_path, shapes)
    with pytest.raises(FoldbotError, match=f"{name} is missing"):
        load(tmp_path)


def test_a_wrongly_shaped_orbax_array_is_named(tmp_path, shapes):
    random_orbax.write(tmp_path, shapes | {MLP: (2, 2, 24, 39)})
    with pytest.raises(
        FoldbotError, match=rf"{MLP} has shape \[2, 2, 24, 39\], not \[2, 2, 24, 40\]"
    ):
        load(tmp_path)


def test_a_truncated_orbax_array_is_named_each_time(tmp_path, shapes):
    random_orbax.write(
        tmp_path, {k: v for k, v in shapes.items() if k != "action_correlation_cholesky"}
    )
    largest = max((tmp_path / "params/d").iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:5000])
    for _ in range(2):  # the failed conversion must leave nothing that looks finished
        with pytest.raises(FoldbotError, match=r"\w+/\w+ is missing, cut short or damaged"):
            load(tmp_path)


def test_a_lost_orbax_chunk_is_not_read_as_zeros(tmp_path, shapes):
    random_orbax.write(tmp_path, shapes, chunk_bytes=3000)
    store = tensorstore.KvStore.open(
        {"driver": "ocdbt", "base": f"file://{tmp_path}/params/"}
    ).result()
    del store[f"params.{MLP.replace('/', '.')}.value/0.0.0.1"]
    with pytest.raises(FoldbotError, match=f"{MLP} is missing, cut short"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("time_in.bias"), "time_in.bias is missing"),
        (lambda w: w.update({"time_in.bias": torch.zeros(3)}), r"time_in.bias has shape \[3\]"),
        (lambda w: w["time_in.bias"].fill_(np.nan), "time_in.bias holds NaN"),
        (lambda w: w.update(stray=torch.zeros(1)), "holds stray"),
    ],
)
def test_damaged_weights_of_our_own_are_named(ours, change, message):
    weights = safetensors.torch.load((ours / "model.safetensors").read_bytes())
    change(weights)
    safetensors.torch.save_file(weights, ours / "model.safetensors")
    with pytest.raises(FoldbotError, match=message):
        load(ours)


@pytest.mark.parametrize("name", ["model.safetensors", "statistics.safetensors", "policy.json"])
def test_a_truncated_file_of_our_own_is_named(ours, name):
    (ours / name).write_bytes((ours / name).read_bytes()[:-200])
    with pytest.raises(FoldbotError, match=name):
        load(ours)


def test_a_later_format_is_refused(ours):
    card = json.loads((ours / "policy.json").read_text())
    (ours / "policy.json").write_text(json.dumps(card | {"format_version": 2}))
    with pytest.raises(FoldbotError, match="format_version"):
        load(ours)


def test_what_is_no_checkpoint_says_so(tmp_path):
    with pytest.raises(FoldbotError, match=r"neither policy\.json nor params/"):
        load(tmp_path)
    with pytest.raises(FoldbotError, match="is not a folder"):
        load(tmp_path / "typo")


def test_overrides_reach_one_type_or_all(ours):
    card = Card.load(ours / "policy.json").overridden(["candidates=2", "Top_Long.candidates = 4"])
    assert [knobs.candidates for knobs in card.knobs.values()] == [4, 2, 2, 2]
    for bad, message in [
        ("guidance=2", "guidance_scale"),
        ("xsa", "name=value"),
        ("sock.candidates=2", "top_long"),
    ]:
        with pytest.raises(FoldbotError, match=message):
            card.overridden([bad])


def test_a_card_that_names_no_stem_blocks_keeps_its_plain_convolutions(tiny):
    stored = tiny.model_dump()
    stored["vision"]["stem_channels"] = (4, 8)
    del stored["vision"]["stem_blocks"]
    stem = checkpoint.skeleton(type(tiny)(**stored)).vision.stem
    kernels = {name: each.shape for name, each in stem.state_dict().items() if "weight" in name}
    assert kernels == {
        "0.weight": (4, 3, 2, 2),
        "2.weight": (8, 4, 3, 3),
        "4.weight": (16, 8, 3, 3),
    }
