"""Sizes and switches of the network, and the presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fold_core.config import Config
from fold_core.knobs import HORIZON

KEYPOINT_SLOTS = 21  # distance ratios: five for each top, seven for long pants, four for shorts
GEOMETRY_SIZE = 24

# Far above the paper's sizes. A damaged card must not have millions of layers laid out.
Depth = Annotated[int, Field(gt=0, le=128)]
Width = Annotated[int, Field(gt=0, le=65536)]
Side = Annotated[int, Field(gt=0, le=2048)]


class VisionSize(Config):
    width: Width
    depth: Depth
    heads: Width
    mlp: Width
    patch: Width
    image: tuple[Side, Side] = (224, 224)  # height, width
    stem_channels: Annotated[tuple[Width, ...], Field(max_length=8)] = ()
    """Convolutions before the last one, which learn from little data. None in the paper."""
    stem_blocks: Annotated[int, Field(ge=0, le=8)] = 0
    """Residual blocks after each of those."""

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if any(side % self.patch for side in self.image):
            raise ValueError("the image must be a whole number of patches")
        if self.patch % 2 ** len(self.stem_channels):
            raise ValueError("each stem convolution halves the patch, which must stay whole")
        return self

    @property
    def tokens(self) -> int:
        return self.image[0] * self.image[1] // self.patch**2


class TowerSize(Config):
    width: Annotated[Width, Field(multiple_of=2)]
    mlp: Width


class Architecture(Config):
    """The defaults are the paper's simulation variant."""

    vision: VisionSize
    prefix: TowerSize
    expert: TowerSize
    depth: Depth
    heads: Width
    head_size: Annotated[Width, Field(multiple_of=2)]
    state_bins: Annotated[int, Field(ge=0, le=65536)] = 256
    """One token for each joint's bin. At 0, one token for the whole continuous state."""
    fast_vocabulary: Annotated[int, Field(ge=0, le=65536)] = 1024
    """FAST action tokens, used in training only. At 0 there are none."""
    xsa: bool = True
    rotate_top_image: bool = True
    advantage: bool = True
    """Advantage conditioning, which guidance needs."""
    future_heads: bool = True
    """The FM and FAST queries and their heads, which best-of-N needs."""
    keypoint_head: bool = True
    geometry_head: bool = False
    """An extra training signal: where the keypoints are, on the table and from each hand."""
    slot_embeddings: bool = False
    """Learned embeddings of the camera and of the chunk step, beside RoPE."""
    steps_per_token: Literal[1, 2, 3, 5, 6] = 1
    """Of a chunk. The expert's work falls in proportion."""
    predicts_chunk: bool = False
    """The expert gives the clean chunk, not the velocity, so it need not carry the noise along."""
    max_committed_steps: Annotated[int, Field(ge=0, lt=HORIZON)] = 0
    """Delay conditioning: how many of the commands that are sent during inference the network
    receives as an input. At 0 it has no such input."""


_FOR_A_CPU: dict[str, Any] = {
    "state_bins": 0,
    "fast_vocabulary": 0,
    "rotate_top_image": False,
    "geometry_head": True,
    "steps_per_token": 3,
    "predicts_chunk": True,
    "slot_embeddings": True,
}
PRESETS = {
    "small": Architecture(
        vision=VisionSize(
            width=96,
            depth=1,
            heads=3,
            mlp=192,
            patch=16,
            image=(48, 64),
            stem_channels=(32, 64),
            stem_blocks=1,
        ),
        prefix=TowerSize(width=128, mlp=256),
        expert=TowerSize(width=96, mlp=192),
        depth=3,
        heads=4,
        head_size=32,
        **_FOR_A_CPU,
    ),
    "medium": Architecture(
        vision=VisionSize(
            width=192,
            depth=1,
            heads=4,
            mlp=384,
            patch=32,
            image=(96, 128),
            stem_channels=(32, 64, 128),
            stem_blocks=1,
        ),
        prefix=TowerSize(width=192, mlp=384),
        expert=TowerSize(width=128, mlp=256),
        depth=4,
        heads=4,
        head_size=48,
        **_FOR_A_CPU,
    ),
    "base": Architecture(
        vision=VisionSize(width=768, depth=12, heads=12, mlp=3072, patch=16),
        prefix=TowerSize(width=768, mlp=3072),
        expert=TowerSize(width=512, mlp=2048),
        depth=8,
        heads=8,
        head_size=96,
        rotate_top_image=False,
        slot_embeddings=True,
    ),
    "full": Architecture(
        vision=VisionSize(width=1152, depth=27, heads=16, mlp=4304, patch=14),
        prefix=TowerSize(width=2048, mlp=16384),
        expert=TowerSize(width=1024, mlp=4096),
        depth=18,
        heads=8,
        head_size=256,
    ),
}
