import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import idct

from fold_trainer.augment import augment
from fold_trainer.fast import FastTokenizer
from fold_trainer.learner import rate_share
from fold_trainer.losses import _balance_weights, is_advantaged
from fold_trainer.muon import Muon
from fold_trainer.recipe import RECIPES, Augmentation


@pytest.mark.parametrize(
    ("advantage", "share"), [(-0.01, 0), (0, 0.5), (0.3, 0.56), (2, 0.9), (9, 0.9)]
)
def test_the_advantage_gate(advantage, share):
    uniform = (torch.arange(1000) + 0.5) / 1000
    assert is_advantaged(torch.tensor(advantage), uniform).float().mean() == pytest.approx(share)


@given(
    st.lists(st.tuples(st.floats(0, 9), st.floats(0.01, 9), st.integers(0, 3)), min_size=1),
    st.floats(0.1, 50),
)
def test_no_garment_type_can_outweigh_another(rows, boost):
    values, weights, garment = (torch.tensor(column) for column in zip(*rows, strict=True))
    types = garment.unique()
    expected = np.mean(
        [np.average(values[garment == t], weights=weights[garment == t]) for t in types]
    )
    boosted = weights * torch.where(garment == types[0], boost, 1)
    coefficients = _balance_weights(torch.stack([boosted, 0 * weights]), garment)
    assert (coefficients * values).sum(1).tolist() == pytest.approx([expected, 0], abs=1e-4)


def test_the_papers_schedule():
    shares = [rate_share(step, RECIPES["full"]) for step in (0, 500, 1000, 50_500, 100_000)]
    assert shares == pytest.approx([0.001, 0.5, 1, 0.55, 0.1], abs=1e-3)


def test_fast_tokens_spell_the_chunk_briefly_and_survive_saving(tmp_path):
    rng = np.random.default_rng(0)
    offsets = rng.normal(0, 0.3, (400, 1, 12)) * np.linspace(0, 1, 30)[:, None]
    offsets[..., 4] = 0  # a joint that never moves
    FastTokenizer.fit(offsets, 1024).save(tmp_path)
    fast = FastTokenizer.load(tmp_path)
    tokens, is_real = fast.encode(offsets)
    assert tokens.max() < 1024
    assert not tokens[~is_real].any()
    short = np.flatnonzero(~is_real[:, -1])
    assert len(short) > 300
    for row in short[:20]:
        letters = "".join(map(fast.merges.id_to_token, tokens[row, is_real[row]]))
        coefficients = np.array([ord(letter) - 0x137 for letter in letters]).reshape(30, 12) / 10
        restored = fast.low + (idct(coefficients, axis=0, norm="ortho") + 1) / 2 * (
            fast.high - fast.low
        )
        assert abs(restored - offsets[row].clip(fast.low, fast.high)).max() < 0.05
    assert fast.encode(rng.normal(0, 99, (1, 30, 12)))[
        1
    ].all()  # far outside the data: cut, not lost


def test_augmentation_moves_only_the_top_camera_and_is_the_identity_when_off():
    pixels = torch.randint(256, (4, 3, 24, 32, 3), dtype=torch.uint8)
    rng, framing = (
        np.random.default_rng(0),
        Augmentation(brightness=0, contrast=0, saturation=0, blur_chance=0),
    )
    changed = (augment(pixels, framing, rng) != pixels).flatten(2).any(2)
    assert changed.tolist() == [[True, False, False]] * 4
    off = framing.updated({"crop": 1, "rotation_deg": 0}, "test")
    assert augment(pixels, off, rng).equal(pixels.float())


@pytest.mark.parametrize(
    "change",
    [
        "crop",
        "zoom",
        "shift",
        "hue",
        "blur_chance",
        "gamma",
        "channel_gain",
        "pixel_noise",
        "cutout_chance",
    ],
)
def test_each_step_of_the_heavy_stack_changes_each_camera_in_its_own_way(change):
    frame = torch.randint(
        256, (24, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    off = dict.fromkeys(("brightness", "contrast", "saturation", "blur_chance", "rotation_deg"), 0)
    settings = Augmentation(**off | {"crop": 1, "each_camera": True, change: 0.5})
    images = augment(frame.expand(12, 3, -1, -1, -1), settings, np.random.default_rng(0))
    assert 0 <= images.min() <= images.max() <= 255
    assert (images != frame).transpose(0, 1).flatten(1).any(1).all()
    assert not images[:, 1].equal(images[:, 2])


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_moves_a_matrix_as_torchs_own_does(shape):
    gradients = torch.randn(4, *shape, generator=torch.Generator().manual_seed(0))
    ours, theirs = torch.ones(shape), torch.ones(shape)
    peer = torch.optim.Muon([theirs], weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for weight, optimiser in ((ours, Muon([ours], 0.1)), (theirs, peer)):
        optimiser.param_groups[0]["lr"] = 1.0
        for gradient in gradients:
            weight.grad = gradient.clone()
            optimiser.step()
    assert (theirs - theirs.mean()).abs().mean() > 0.3
    torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0)  # theirs rounds to bfloat16
