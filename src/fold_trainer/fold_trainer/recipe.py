"""The settings of a training run, and one recipe for each preset."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from fold_core.config import Config, Share
from fold_core.garments import GarmentType
from fold_core.knobs import HORIZON, Knobs
from fold_core.name_map import NameMap
from fold_policy.architecture import PRESETS, Architecture
from fold_policy.card import CARD_FILE, Card
from fold_policy.hub import local_folder
from fold_policy.sources import is_pi05, resolve


class Source(Config):
    """A dataset, a bag or a folder of bags."""

    path: Annotated[Path, AfterValidator(Path.expanduser)]
    mapping: NameMap = NameMap()
    share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Scales how often it is drawn. Below 1, its trials count as those of an older policy."""
    bucket: str = ""
    speed: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    """Above 1, the policy learns its motion faster than it was recorded."""
    discount_idle: bool = False
    skip_long_pants_grasp: bool = False
    """Leave out frames 10 to halfway of long pants, which the simulator grasps its own way."""
    segment_only: bool = False
    """Do not trust the success predictions that were logged with it."""
    advised: bool = False
    """Learn what the simulator's teacher would do from each frame, in place of what was done."""


class Weighting(Config):
    kind: Literal["imitation", "advantage", "outcome"] = "imitation"
    """How a policy's own frames count. `outcome` gives a whole trial one advantage."""
    operator: NonNegativeFloat = 2.0
    policy: NonNegativeFloat = 0.3
    doomed: NonNegativeFloat = 0.0
    """What `policy` fades to, over the `window_s` before a takeover."""
    window_s: PositiveFloat = 5.0
    damping: Share | Literal["fit"] = 0.5
    beta: PositiveFloat = 1.0
    resample: bool = True
    """AWR: draw better frames more often. Without it, advantages only condition the policy."""
    across_sources: bool = False
    """Let a source of bad rollouts lose mass, not just favour its better frames."""


class Adaptation(Config):
    """Changes to the checkpoint that a run starts from."""

    drop: tuple[Literal["advantage", "future_heads", "keypoint_head", "geometry_head"], ...] = ()
    rotate_top_image: bool | None = None
    refit: bool = False
    """Take statistics, the FAST tokenizer and the rate from the data, not from the checkpoint."""
    max_committed_steps: Annotated[int, Field(ge=1, lt=HORIZON)] | None = None
    """Add delay conditioning for up to this many steps. The outputs start unchanged."""


class LossWeights(Config):
    """The paper's, for simulation. A term whose head the network lacks is left out."""

    action: NonNegativeFloat = 1.0
    fast: NonNegativeFloat = 0.01
    success: NonNegativeFloat = 0.05
    checkpoint: NonNegativeFloat = 0.001
    ttc: NonNegativeFloat = 0.05
    completion: NonNegativeFloat = 0.02
    garment_type: NonNegativeFloat = 0.02
    keypoint_distance: NonNegativeFloat = 0.02
    wm_fast_success: NonNegativeFloat = 0.01
    wm_fast_completion: NonNegativeFloat = 0.01
    wm_fast_keypoint: NonNegativeFloat = 0.01
    wm_flow_success: NonNegativeFloat = 0.1
    wm_flow_completion: NonNegativeFloat = 0.05
    wm_flow_keypoint: NonNegativeFloat = 0.02
    geometry: NonNegativeFloat = 0.5


class Augmentation(Config):
    brightness: Share = 0.3
    contrast: Share = 0.4
    saturation: Share = 0.5
    hue: Share = 0.0
    """In turns of the colour wheel."""
    each_camera: bool = False
    """Colour the cameras apart and reframe them all, not alike and only the top one."""
    crop: Annotated[float, Field(gt=0, le=1)] = 0.95
    """The share of each side that is kept."""
    rotation_deg: NonNegativeFloat = 5.0
    zoom: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    shift: Share = 0.0
    """As a share of the side."""
    blur_chance: Share = 0.5
    blur_sigma_px: PositiveFloat = 1.0
    gamma: Annotated[float, Field(ge=0, lt=1)] = 0.0
    channel_gain: Share = 0.0
    pixel_noise: Share = 0.0
    cutout_chance: Share = 0.0
    joint_gain: Share = 0.0
    """Shared by a joint's normalised state and actions."""
    state_noise: NonNegativeFloat = 0.02
    """On the normalised state."""
    state_dropout: Share = 0.0
    wrist_dropout: Share = 0.0


class Optimiser(Config):
    kind: Literal["adamw", "muon"] = "adamw"
    """`muon` applies to the layers' matrices, and leaves the rest to AdamW."""
    rate: PositiveFloat = 1e-4
    warm_up_steps: NonNegativeInt = 1000
    decay: Literal["cosine", "linear"] = "cosine"
    """`linear` keeps the full rate for the first 30% of the run."""
    final_rate_share: Share = 0.1
    muon_decay: NonNegativeFloat = 0.02
    """Weight decay, on the matrices that Muon trains."""
    ema: Annotated[float, Field(ge=0, lt=1)] = 0.99


class FineTuning(Config):
    """For `train` from a checkpoint whose skills must survive. The flywheel does not use it."""

    scale_steps: bool = True
    """Derive the step count from the data's duration, with `steps` as the maximum."""
    rehearsal_episodes: NonNegativeInt = 32
    """How many of its own simulated episodes the checkpoint is also trained on."""
    rehearsal_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """Their fraction of each batch."""


class Recipe(Config):
    architecture: Architecture
    sources: tuple[Source, ...] = ()
    buckets: dict[str, PositiveFloat] = {}
    """Each one's part of a batch. Its sources split that by their size."""
    start_from: str | None = None
    """A checkpoint, whose architecture and statistics are then kept, or LeRobot pi0.5 weights."""
    adapt: Adaptation = Adaptation()
    fine_tune: FineTuning | None = None
    siglip: str | None = None
    """Pretrained weights for the vision tower alone, unless `start_from` is set."""
    freeze_vision: bool = True
    """All of the vision tower but its output projection."""
    lora_rank: Annotated[int, Field(ge=0, le=256)] = 0
    """Above 0, the transformer's matrices are frozen, and adapters of this rank are trained."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass: slower, but activations take far less memory."""
    steps: PositiveInt = 100_000
    batch: PositiveInt = 192
    micro_batch: PositiveInt = 16
    """How many samples go through the network at once; gradients add up to a whole batch."""
    flow_draws: PositiveInt = 5
    frame_stride: PositiveInt = 1
    """Train on every n-th frame. Chunks keep every step."""
    pinch_emphasis: PositiveInt = 1
    """How many times as often a frame is drawn just before a jaw closes."""
    tail_weight: Share = 1.0
    """On the loss of a chunk's second half, which is seldom played."""
    delay_share: Share = 0.5
    """With `max_committed_steps`, the share of samples that are trained with a delay above 0."""
    weighting: Weighting = Weighting()
    optimiser: Optimiser = Optimiser()
    losses: LossWeights = LossWeights()
    augmentation: Augmentation = Augmentation()
    knobs: Knobs = Knobs()
    """Stored in the checkpoint, for every garment type that `knobs_by_type` lacks."""
    knobs_by_type: dict[GarmentType, Knobs] = {}
    compile: bool = True
    bfloat16: bool = True
    """Multiply in bfloat16 where the device can. The weights stay in float32."""
    resident_share: Annotated[float, Field(ge=0, le=0.9)] = 0
    """Of a GPU's memory, to keep frames in. A small network is quicker than they can be sent."""
    cpu_processes: PositiveInt = 1
    """The most to train in by default on a CPU. They use the cores better than threads do."""
    shard: bool = False
    """With several processes, split the weights and the optimiser among them (FSDP, not DDP)."""
    save_every: PositiveInt = 500
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _in_buckets(self) -> Self:
        for source in self.sources:
            if source.bucket not in (self.buckets or [""]):
                raise ValueError(
                    f"{source.path} has the bucket '{source.bucket}', but `buckets` lists "
                    f"{', '.join(self.buckets) or 'none'}"
                )
        return self


RECIPES = {
    "small": Recipe(
        architecture=PRESETS["small"],
        freeze_vision=False,
        steps=3200,
        batch=128,
        micro_batch=64,
        cpu_processes=2,
        flow_draws=2,
        frame_stride=2,
        pinch_emphasis=3,
        tail_weight=0.3,
        losses=LossWeights(garment_type=0.1, completion=0.1, geometry=1.5),
        optimiser=Optimiser(
            kind="muon", rate=2e-3, warm_up_steps=100, decay="linear", final_rate_share=0
        ),
        augmentation=Augmentation(
            brightness=0.1,
            contrast=0.1,
            saturation=0.1,
            blur_chance=0,
            crop=1,
            rotation_deg=0,
            state_noise=0.01,
        ),
        knobs=Knobs(euler_steps=4, anchor_steps=6, temperature=0.3),
        save_every=200,
    ),
    "base": Recipe(
        architecture=PRESETS["base"],
        siglip="google/siglip-base-patch16-224",
        steps=30_000,
        batch=64,
        optimiser=Optimiser(rate=3e-4),
    ),
    "full": Recipe(architecture=PRESETS["full"], start_from="lerobot/pi05_base", micro_batch=4),
}
RECIPES["medium"] = RECIPES["small"].updated(
    {
        "architecture": PRESETS["medium"].model_dump(),
        "steps": 2000,
        "batch": 768,
        "micro_batch": 768,
        "flow_draws": 4,
        "optimiser": {"muon_decay": 0.1, "ema": 0.997},
        "augmentation": {
            "brightness": 0.15,
            "contrast": 0.15,
            "saturation": 0.2,
            "channel_gain": 0.08,
            "each_camera": True,
            "shift": 0.012,
            "rotation_deg": 1,
        },
        "knobs": {"anchor_steps": 12},
        "resident_share": 0.65,
        "save_every": 500,
    },
    "medium",
)


def preset_for(start_from: str | None) -> str:
    """The recipe for a network of that size: `small`'s rate would wreck pretrained towers.

    A `medium` network gets `small`'s too, whose batch a CPU can manage.
    """
    if not start_from:
        return "small"
    if is_pi05(folder := local_folder(start_from)):
        return "full"
    width = Card.load(resolve(str(folder)) / CARD_FILE).architecture.prefix.width
    return min(("small", "base", "full"), key=lambda name: abs(PRESETS[name].prefix.width - width))
