"""The formats of a paper checkpoint's `inference_config.json`."""

import json

import pytest

from fold_core.errors import FoldbotError
from fold_policy.card import CARD_FILE, SHIPPED, Card
from fold_policy.foreign.orbax import _with_tuned_knobs


def read_guidance_scales(directory, settings):
    (directory / "assets").mkdir()
    (directory / "assets/inference_config.json").write_text(json.dumps(settings))
    card = Card.load(SHIPPED / CARD_FILE).overridden(["guidance_scale=1"])
    return [knobs.guidance_scale for knobs in _with_tuned_knobs(card, directory).knobs.values()]


def test_flat_settings_apply_to_every_garment_type(tmp_path):
    assert read_guidance_scales(tmp_path, {"cfg_scale": 5, "execute_in_n_steps": 5}) == [5] * 4


def test_settings_by_garment_type_apply_to_that_type(tmp_path):
    settings = {"per_garment_type": {"top_long": {"cfg_scale": 5}}}

    assert read_guidance_scales(tmp_path, settings) == [5, 1, 1, 1]


def test_a_file_in_neither_format_is_refused(tmp_path):
    with pytest.raises(FoldbotError, match="has no 'per_garment_type'"):
        read_guidance_scales(tmp_path, {"top_long": {"cfg_scale": 5}})
