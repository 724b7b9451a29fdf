"""Each fused kernel against the plain operation that it replaces.

On a GPU they run in bfloat16, beside float32. Without one, Triton interprets them in float32.
"""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from fold_policy.gpu.float8 import Float8Linear, quantise_rows
from fold_policy.gpu.operations import FusedOperations
from fold_policy.network.operations import Operations, RmsNorm
from fold_policy.network.towers import rope_table

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
DTYPE = torch.bfloat16 if HAS_GPU else torch.float32
MAX_RELATIVE_ERROR = 0.01 if HAS_GPU else 1e-5

# (scenes, chunks, tokens): one row count for each choice of tile, none a multiple of the tile.
CHUNK_SHAPES = [(1, 1, 31), (2, 3, 11), (3, 3, 31)]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def make_tensor(*shape):
    return torch.randn(shape, device=DEVICE).to(DTYPE)


def make_linear(in_features, out_features, bias=False):
    return nn.Linear(in_features, out_features, bias, DEVICE, DTYPE)


def convert_to_float32(argument):
    if isinstance(argument, nn.Module):
        return copy.deepcopy(argument).float()
    is_float = isinstance(argument, torch.Tensor) and argument.is_floating_point()
    return argument.float() if is_float else argument


def compute_relative_error(actual, expected):
    return float((actual.float() - expected).norm() / expected.norm())


@torch.inference_mode()
def assert_matches_plain(name, *arguments):
    expected = getattr(Operations(), name)(*tree_map(convert_to_float32, arguments))
    actual = getattr(FusedOperations(), name)(*arguments)
    for output, reference in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert output.shape == reference.shape
        assert compute_relative_error(output, reference) < MAX_RELATIVE_ERROR


@pytest.mark.parametrize("shape", CHUNK_SHAPES)
def test_project_heads_with_positions_that_chunks_share(shape):
    rope = rope_table(torch.arange(783, 783 + shape[2], device=DEVICE), 24)

    assert_matches_plain("project_heads", make_tensor(*shape, 136), make_linear(136, 5 * 24), rope)


def test_project_heads_with_positions_for_each_scene():
    rope = rope_table(torch.randint(800, (2, 9), device=DEVICE), 24)

    assert_matches_plain("project_heads", make_tensor(2, 9, 40), make_linear(40, 5 * 24), rope)


@pytest.mark.parametrize("shape", CHUNK_SHAPES)
def test_project_geglu(shape):
    assert_matches_plain("project_geglu", 3 * make_tensor(*shape, 136), make_linear(136, 2 * 72))


@pytest.mark.skipif(not HAS_GPU, reason="the epilogue is cuBLAS's")
def test_project_gelu():
    assert_matches_plain("project_gelu", 3 * make_tensor(3, 50, 136), make_linear(136, 72, True))


@pytest.mark.parametrize("shape", [(1, 1, 31), (2, 3, 7)])
def test_add_and_rms_norm_with_modulation_for_each_chunk(shape):
    gain, shift, gate = make_tensor(*shape[:2], 3, 1, 40).unbind(2)
    inputs = make_tensor(*shape, 40), make_tensor(*shape, 600), make_linear(600, 40)

    assert_matches_plain("add_and_rms_norm", *inputs, gate, RmsNorm(gain.float(), shift.float()))


def test_add_and_rms_norm_with_one_gain_for_many_rows():
    inputs = make_tensor(2, 140, 40)[:, 9:], make_tensor(2, 131, 24), make_linear(24, 40)

    assert_matches_plain("add_and_rms_norm", *inputs, None, RmsNorm(make_tensor(40).float()))


def test_add_and_layer_norm():
    norm = nn.LayerNorm(40, 1e-6, device=DEVICE, dtype=DTYPE)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    inputs = 1 + make_tensor(3, 5, 40), make_tensor(3, 5, 24), make_linear(24, 40, True)

    assert_matches_plain("add_and_layer_norm", *inputs, norm)


@pytest.mark.parametrize("xsa", [True, False])
@pytest.mark.parametrize(("query_count", "head_count"), [(70, 3), (9, 3)])
def test_attend_prefix(query_count, head_count, xsa):
    heads = make_tensor(2, 70, head_count + 2, 24)
    mask = torch.rand(2, 70, 70, device=DEVICE) < 0.7
    q, k, v = heads[:, -query_count:, :-2], heads[:, :, -2], heads[:, :, -1]

    assert_matches_plain("attend_prefix", 2 * q, k, v, mask[:, -query_count:], xsa)


@pytest.mark.parametrize(
    ("shape", "xsa"), [((1, 1, 31), True), ((2, 3, 11), True), ((2, 1, 5), False)]
)
def test_attend_chunks_with_a_wholly_hidden_split(shape, xsa):
    heads = 2 * make_tensor(*shape, 6, 24)
    prefix_keys, prefix_values = make_tensor(2, shape[0], 130, 24)
    visible = torch.rand(*shape[:2], 130, device=DEVICE) < 0.8
    visible[:, 0, 128:] = False
    q, k, v = heads[..., :-2, :], heads[..., -2, :], heads[..., -1, :]

    assert_matches_plain("attend_chunks", q, k, v, prefix_keys, prefix_values, visible, xsa)


@pytest.mark.skipif(not HAS_GPU, reason="Triton's interpreter rounds FP8 differently")
class TestFloat8:
    def test_each_row_is_quantised_on_its_own_scale(self):
        rows = make_tensor(4, 1000) * torch.tensor([[1e-4], [1], [1e4], [0]], device=DEVICE)

        quantised, scales = quantise_rows(rows)

        errors = (quantised.float() * scales - rows).norm(dim=1)
        assert (errors <= 0.04 * rows.norm(dim=1)).all()

    @torch.inference_mode()
    def test_linear_is_near_bfloat16(self):
        linear = make_linear(256, 128)
        x = make_tensor(2, 150, 256)

        assert 0 < compute_relative_error(Float8Linear(linear)(x), linear(x).float()) < 0.05
