"""The whole network: tokens, their attention mask, both towers and the heads."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import HORIZON
from fold_core.robot import CAMERAS, JOINTS
from fold_policy.architecture import GEOMETRY_SIZE, KEYPOINT_SLOTS, Architecture
from fold_policy.committed import count_committed_features
from fold_policy.network.operations import TransformerLayer
from fold_policy.network.parameters import learned
from fold_policy.network.towers import Cache, CacheMixer, ExpertTower, PrefixTower
from fold_policy.network.vision import VisionTower

_FUTURE_HEADS = {"success": 1, "completion": 1, "keypoint": KEYPOINT_SLOTS}
_UNSQUASHED = ("garment_type", "keypoint", "keypoint_distance", "geometry", "wm_flow_success")


class Inputs(NamedTuple):
    pixels: Tensor  # (B, cameras, height, width, 3), letterboxed, from 0 to 255
    state: Tensor  # (B, 12), normalised
    garment: Tensor  # (B,) ids
    committed: Tensor | None = None  # (B, features), from `encode_committed`
    # Training only. What is marked absent has no effect on any output.
    advantaged: Tensor | None = None  # (B,) bool
    has_camera: Tensor | None = None  # (B, cameras) bool
    has_state: Tensor | None = None  # (B,) bool
    fast_tokens: Tensor | None = None  # (B, F) ids
    has_fast_token: Tensor | None = None  # (B, F) bool


class Tokens(NamedTuple):
    embeddings: Tensor  # (B, tokens, width)
    mask: Tensor  # (B, query, key) bool
    positions: Tensor  # (B, tokens)
    present: Tensor  # (B, P) bool, for the leading tokens that the expert may read


class Prefix(NamedTuple):
    cache: Cache
    present: Tensor  # (B, P) bool
    heads: dict[str, Tensor]  # raw outputs, each (B, size); "fast" is (B, F, vocabulary)

    def of_scenes(self, rows: list[int]) -> "Prefix":
        """`rows` are in order."""
        if len(rows) == len(self.present):
            return self
        cache = Cache(*(layers[:, rows] for layers in self.cache))
        return Prefix(cache, self.present[rows], {k: v[rows] for k, v in self.heads.items()})


def _heads(width: int, sizes: dict[str, int], prefix: str = "") -> nn.ModuleDict:
    return nn.ModuleDict({prefix + name: nn.Linear(width, size) for name, size in sizes.items()})


def activate(head: str, raw: Tensor) -> Tensor:
    """A head's output as the quantity it predicts."""
    return raw if head.endswith(_UNSQUASHED) else raw.sigmoid()


def state_bins(state: Tensor, bins: int) -> Tensor:
    # In double precision, so that a value just under an edge cannot round up across it.
    return (bins / 2 * (state.double() + 1)).floor().clamp(0, bins - 1).long()


class Network(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.vision = VisionTower(architecture.vision, architecture.prefix.width)
        self.prefix = PrefixTower(architecture)
        self.mixer = CacheMixer(architecture)
        self.expert = ExpertTower(architecture)
        self._add_prefix_ends(architecture, architecture.prefix.width)
        self._add_expert_ends(architecture, architecture.expert.width)

    def _add_prefix_ends(self, architecture: Architecture, width: int) -> None:
        self.current_query = learned(1, width)
        self.garment_tokens = learned(len(GARMENT_TYPES), width)
        if architecture.state_bins:
            self.state_tokens = learned(architecture.state_bins, width)
        else:
            self.state_in = nn.Linear(len(JOINTS), width)
        if architecture.max_committed_steps:
            # Zeros, so that a checkpoint that gains this input starts with unchanged outputs.
            feature_count = count_committed_features(architecture.max_committed_steps)
            self.committed_projection = nn.Parameter(torch.zeros(width, feature_count))
        if architecture.slot_embeddings:
            self.camera_slots = learned(len(CAMERAS), 1, width)
        if architecture.advantage:
            self.advantage_token = learned(1, width)
        sizes = dict.fromkeys(("success", "checkpoint", "completion", "ttc"), 1)
        sizes["garment_type"] = len(GARMENT_TYPES)
        if architecture.keypoint_head:
            sizes["keypoint_distance"] = KEYPOINT_SLOTS
        if architecture.geometry_head:
            sizes["geometry"] = GEOMETRY_SIZE
        self.current_heads = _heads(width, sizes)
        self.fast_heads = nn.ModuleDict()
        if architecture.fast_vocabulary:
            self.fast_tokens = learned(architecture.fast_vocabulary, width)
            self.fast_out = nn.Linear(width, architecture.fast_vocabulary)
            if architecture.future_heads:
                self.fast_query = learned(1, width)
                self.fast_heads = _heads(width, _FUTURE_HEADS, "wm_fast_")

    def _add_expert_ends(self, architecture: Architecture, width: int) -> None:
        size = architecture.steps_per_token * len(JOINTS)
        self.action_in, self.action_out = nn.Linear(size, width), nn.Linear(width, size)
        self._chunk_tokens = HORIZON // architecture.steps_per_token
        self.time_in, self.time_out = nn.Linear(width, width), nn.Linear(width, width)
        self.garment_conditions = nn.Parameter(torch.zeros(len(GARMENT_TYPES), width))
        if architecture.slot_embeddings:
            self.step_slots = learned(self._chunk_tokens, width)
        if architecture.advantage:
            self.advantage_condition = nn.Parameter(torch.zeros(1, width))
        self.flow_heads = nn.ModuleDict()
        if architecture.future_heads:
            self.flow_query = learned(1, width)
            self.flow_heads = _heads(width, _FUTURE_HEADS, "wm_flow_")

    def bulk(self) -> list[nn.Module]:
        """The parts that may run in bfloat16. The rest is small, and sensitive to rounding."""
        vision = self.vision
        return [vision.layers, vision.norm, vision.head, self.prefix.layers, self.expert]

    def get_transformer_layers(self) -> list[TransformerLayer]:
        return [module for module in self.modules() if isinstance(module, TransformerLayer)]

    def image_tokens(self, pixels: Tensor) -> Tensor:
        """(B, cameras, tokens, width). All cameras go through the tower as one batch."""
        scaled = pixels / 255 * 2 - 1
        if self.architecture.rotate_top_image:
            scaled = torch.cat([scaled[:, :1].flip(2, 3), scaled[:, 1:]], 1)
        tokens = self.vision(scaled.flatten(0, 1)).unflatten(0, pixels.shape[:2]).float()
        return tokens + self.camera_slots if self.architecture.slot_embeddings else tokens

    def tokens(self, inputs: Inputs) -> Tokens:
        """Tokens come in groups, and see their own group and the ones before it."""
        images, batch = self.image_tokens(inputs.pixels), inputs.state.shape[0]
        yes = torch.ones(batch, 1, dtype=torch.bool, device=images.device)
        has_image = yes
        if inputs.has_camera is not None:
            has_image = inputs.has_camera.repeat_interleave(images.shape[2], 1)
        has_state = yes if inputs.has_state is None else inputs.has_state[:, None]
        parts = [
            (images.flatten(1, 2), has_image, 0),
            (self.current_query.expand(batch, 1, -1), yes, 0),
            (self._state_tokens(inputs.state), has_state, 1),
            (self._embed_garment_and_committed(inputs)[:, None], yes, 1),
        ]
        if self.architecture.advantage:
            parts.append((self.advantage_token.expand(batch, 1, -1), yes, 2))
        readable = sum(part.shape[1] for part, _, _ in parts)
        groups = [
            torch.full((part.shape[1],), group, device=yes.device) for part, _, group in parts
        ]
        if inputs.fast_tokens is not None and inputs.has_fast_token is not None:
            fast = self.fast_tokens[functional.pad(inputs.fast_tokens, (1, -1))]
            parts.append((fast, torch.cat([yes, inputs.has_fast_token[:, :-1]], 1), 3))
            if self.fast_heads:
                parts.append((self.fast_query.expand(batch, 1, -1), yes, 3))
            causal = fast.shape[1] + bool(self.fast_heads)  # one group each
            groups.append(3 + torch.arange(causal, device=yes.device))
        group = torch.cat(groups)
        present = torch.cat([has.expand(part.shape[:2]) for part, has, _ in parts], 1)
        positions = present.cumsum(1) - 1
        if self.architecture.advantage and inputs.advantaged is not None:
            present = present & ((group != 2) | inputs.advantaged[:, None])  # keeps its position
        # An absent token still sees itself: a row with nothing to see would average everything.
        itself = torch.eye(len(group), dtype=torch.bool, device=yes.device)
        mask = (present[:, None] & (group <= group[:, None])) | itself
        embeddings = torch.cat([part.float() for part, _, _ in parts], 1)
        return Tokens(embeddings, mask, positions, present[:, :readable])

    def _embed_garment_and_committed(self, inputs: Inputs) -> Tensor:
        """(B, width). They share one token, so that delay conditioning moves no position."""
        token = self.garment_tokens[inputs.garment]
        if self.architecture.max_committed_steps and inputs.committed is not None:
            return token + functional.linear(inputs.committed, self.committed_projection)
        return token

    def _state_tokens(self, state: Tensor) -> Tensor:
        if bins := self.architecture.state_bins:
            return self.state_tokens[state_bins(state, bins)] * self.state_tokens.shape[1] ** 0.5
        return self.state_in(state)[:, None]

    def encode(self, inputs: Inputs) -> Prefix:
        """Read the scene once. Every chunk denoised for it shares the result."""
        embeddings, mask, positions, present = self.tokens(inputs)
        query, readable = len(CAMERAS) * self.architecture.vision.tokens, present.shape[1]
        out, (keys, values) = self.prefix(embeddings, mask, positions, query)
        heads = {name: head(out[:, 0]) for name, head in self.current_heads.items()}
        if inputs.fast_tokens is not None:
            heads["fast"] = self.fast_out(
                out.narrow(1, readable - query, inputs.fast_tokens.shape[1])
            )
            heads |= {name: head(out[:, -1]) for name, head in self.fast_heads.items()}
        cache = self.mixer(Cache(keys[:, :, :readable], values[:, :, :readable]))
        return Prefix(cache, present, heads)

    def condition(self, time: Tensor, garment: Tensor, advantaged: Tensor) -> Tensor:
        """The expert's conditioning vector (..., width). The three arguments broadcast."""
        count = self.architecture.expert.width // 2
        periods = 0.004 * 1000 ** torch.linspace(0, 1, count, device=time.device)
        angles = time[..., None] * (2 * math.pi / periods)
        features = torch.cat([angles.sin(), angles.cos()], -1)
        condition = functional.silu(self.time_out(functional.silu(self.time_in(features))))
        advantage = self.advantage_condition[0] if self.architecture.advantage else 0.0
        return condition + self.garment_conditions[garment] + advantaged[..., None] * advantage

    def action_tokens(self, x: Tensor) -> Tensor:
        tokens = self.action_in(x.flatten(2).unflatten(2, (self._chunk_tokens, -1)))
        if self.architecture.slot_embeddings:
            tokens = tokens + self.step_slots
        if self.flow_heads:
            tokens = torch.cat([tokens, self.flow_query.expand(*x.shape[:2], 1, -1)], 2)
        return tokens

    def visible(self, prefix: Prefix, advantaged: Tensor) -> Tensor:
        """Which prefix tokens each chunk reads, (B, M, P), given (B, M) guidance branches."""
        present = prefix.present[:, None].expand(*advantaged.shape, -1)
        if not self.architecture.advantage:
            return present
        return torch.cat([present[..., :-1], present[..., -1:] & advantaged[..., None]], -1)

    def denoise(self, x: Tensor, modulation: Tensor, cache: Cache, visible: Tensor) -> Tensor:
        """The expert's output (B, M, T, width) for (B, M, HORIZON, 12) noisy chunks."""
        return self.expert(self.action_tokens(x), modulation, cache, visible)

    def velocity(self, out: Tensor, x: Tensor, time: Tensor) -> Tensor:
        """From the clean chunk towards the noise, like `x`. `time` broadcasts against it."""
        said = self.action_out(out[:, :, : self._chunk_tokens]).view_as(x)
        return (x - said) / time if self.architecture.predicts_chunk else said

    def future(self, out: Tensor) -> dict[str, Tensor]:
        """The FM heads' raw outputs, each (B, M, size)."""
        return {name: head(out[:, :, -1]) for name, head in self.flow_heads.items()}
