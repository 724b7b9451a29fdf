"""Starting points, checked by running LeRobot's and transformers' own classes beside ours."""

import json

import pytest
import safetensors.torch
import torch
from transformers import SiglipVisionConfig, SiglipVisionModel

from fold_core.errors import FoldbotError
from fold_policy import sources
from fold_policy.architecture import PRESETS
from fold_policy.foreign import pretrained
from fold_policy.hub import local_folder
from fold_policy.network.model import Network

torch.manual_seed(0)
PIXELS = torch.randint(256, (1, 3, 16, 16, 3))
TINY_SIGLIP = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "patch_size": 8,
    "image_size": 16,
}


def scrambled(module):
    """Fresh modules hold zeros and ones, which would hide a weight that went to the wrong place."""
    for weight in module.requires_grad_(False).parameters():
        weight += 0.1 * torch.randn_like(weight)
    return module.eval()


@pytest.fixture(scope="module")
def pi05():
    """LeRobot's pi0.5. It has no small variant, so its sizes are shrunk on their way in."""
    from lerobot.policies.pi05 import modeling_pi05 as theirs

    build = theirs.PaliGemmaForConditionalGenerationWithPiGemma

    def shrunk(config):
        config.vision_config.update(TINY_SIGLIP | {"projection_dim": 24})
        return build(config=config)

    sizes = {"gemma_2b": (24, 2, 40, 3, 1, 8), "gemma_300m": (20, 2, 28, 3, 1, 8)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(theirs, "get_gemma_config", lambda name: theirs.GemmaConfig(*sizes[name]))
        patch.setattr(theirs, "PaliGemmaForConditionalGenerationWithPiGemma", shrunk)
        config = theirs.PI05Config(
            chunk_size=30, n_action_steps=30, device="cpu", dtype=torch.float32
        )
        return scrambled(theirs.PI05Pytorch(config))


def save_pi05(pi05, folder, rename=lambda key: key):
    weights = {rename(key): value.clone() for key, value in pi05.state_dict().items()}
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"type": "pi05"}))


@pytest.mark.parametrize(
    "rename",
    [
        lambda key: f"model.{key}",
        lambda key: key.replace("vision_tower.", "vision_tower.vision_model."),
    ],
    ids=["as LeRobot saves it", "as pi05_base has it"],
)
@torch.no_grad()
def test_pi05_gives_the_same_velocity_in_our_network(pi05, tiny, tmp_path, rename):
    save_pi05(pi05, tmp_path, rename)
    # Without the paper's additions, our network is pi0.5 with no prompt.
    plain = tiny.updated({"xsa": False, "rotate_top_image": False, "future_heads": False}, "plain")
    ours = Network(plain)
    assert sources.is_pi05(tmp_path)
    pretrained.load_pi05(ours, tmp_path)
    x, time = torch.randn(1, 30, 12), torch.tensor([0.6])

    towers = pi05.paligemma_with_expert
    images = (PIXELS[0] / 127.5 - 1).permute(0, 3, 1, 2)
    tokens = towers.embed_image(images).flatten(0, 1)[None]
    positions, yes = torch.arange(12)[None], torch.ones(1, 12, dtype=torch.bool)
    _, cache = towers.forward(torch.zeros(1, 1, 12, 12), positions, None, [tokens, None], True)
    expected = pi05.denoise_step(yes, cache, torch.nn.functional.pad(x, (0, 20)), time)[..., :12]

    _, cache = ours.prefix(
        ours.image_tokens(PIXELS).flatten(1, 2), yes.expand(1, 12, 12), positions, 0
    )
    modulation = ours.expert.modulate(ours.condition(time[None], torch.tensor(2), yes[:, :1]))
    out = ours.denoise(x[None], modulation, ours.mixer(cache), yes[None])
    torch.testing.assert_close(ours.velocity(out, x[None], time)[0], expected, atol=1e-4, rtol=0)


def test_a_missing_pi05_weight_stops_the_load(pi05, tiny, tmp_path):
    save_pi05(pi05, tmp_path, lambda key: key.replace("time_mlp_in.bias", "other"))
    with pytest.raises(FoldbotError, match=r"time_mlp_in\.bias is missing"):
        pretrained.load_pi05(Network(tiny), tmp_path)


@torch.no_grad()
def assert_same_features(architecture, folder):
    ours, theirs = Network(architecture), SiglipVisionModel.from_pretrained(folder)
    pretrained.load_siglip(ours, folder)
    pixels = torch.rand(1, *architecture.vision.image, 3) * 2 - 1
    expected = theirs(pixels.permute(0, 3, 1, 2)).last_hidden_state
    torch.testing.assert_close(ours.vision.features(pixels), expected, atol=1e-3, rtol=1e-3)


def test_siglip_gives_the_same_features_and_other_sizes_are_refused(tiny, tmp_path):
    scrambled(SiglipVisionModel(SiglipVisionConfig(**TINY_SIGLIP))).save_pretrained(tmp_path)
    assert_same_features(tiny, tmp_path)
    for change, message in [
        ({"heads": 4}, "2 heads"),
        ({"depth": 1}, "more layers"),
        ({"mlp": 8}, "fc1"),
    ]:
        with pytest.raises(FoldbotError, match=message):
            pretrained.load_siglip(Network(tiny.updated({"vision": change}, "test")), tmp_path)


def test_the_published_siglip_fits_the_base_preset():
    try:
        folder = local_folder("google/siglip-base-patch16-224")
    except FoldbotError as error:
        pytest.skip(str(error))
    assert_same_features(PRESETS["base"], folder)
