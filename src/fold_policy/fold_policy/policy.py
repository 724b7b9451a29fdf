"""The policy as its callers see it: a request in, a plan out, and no memory between them."""

import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch

from fold_core.arm import HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import HORIZON, Knobs
from fold_core.planning import Plan, Prediction, Request
from fold_core.robot import CAMERAS, JOINTS, Observation
from fold_policy import checkpoint, kernels, packed
from fold_policy.card import CARD_FILE, Card
from fold_policy.committed import encode_committed
from fold_policy.gpu.resizing import letterbox_on_device
from fold_policy.images import letterbox
from fold_policy.network.model import Inputs, Network, activate
from fold_policy.sampler import NoiseSource, Order, Sampler
from fold_policy.statistics import Statistics

MIN_FLOAT8_CAPABILITY = (8, 9)
_CANDIDATE_COUNTS_FOR_EVERY_KERNEL = (1, 8, 64)
_PREDICTION_HEADS = ("success", "completion", "garment_type")


class Policy:
    def __init__(self, card: Card, network: Network, statistics: Statistics) -> None:
        """The network is for inference from here on: its layers may be replaced."""
        self.card, self.network, self.statistics = card, network, statistics
        self.device = device = network.current_query.device
        _check_device(card, device)
        is_int8 = card.precision == "int8"
        is_bfloat16 = network.vision.head.weight.dtype == torch.bfloat16
        can_compile = not is_int8 and kernels.can_compile(network, device)
        self.is_compiled = bool(card.compiled) and can_compile
        is_native = is_bfloat16 and checkpoint.has_native_bfloat16(device)
        if is_int8 or (device.type == "cpu" and is_native and not self.is_compiled):
            packed.pack(network, int8=is_int8)
        if card.compiled == "triton" and is_native:
            _use_triton_kernels(network, card.precision)
        self.sampler = Sampler(network, statistics, compiled=self.is_compiled and card.compiled)

    @classmethod
    def load(cls, folder: Path, overrides: Iterable[str] = (), device: str = "auto") -> Self:
        """Open one of our own folders. `sources.resolve` makes one from any other checkpoint."""
        card = Card.load(folder / CARD_FILE).overridden(overrides)
        network = checkpoint.load_network(folder, card, checkpoint.pick_device(device))
        return cls(card, network, checkpoint.load_statistics(folder))

    @property
    def image_size(self) -> tuple[int, ...]:
        return self.card.architecture.vision.image

    def plan(self, request: Request, noise: NoiseSource | None = None) -> Plan:
        """The noise comes from the request's seed, unless it is given."""
        return self.plan_many([request], noise)[0]

    @torch.inference_mode()
    def plan_many(
        self, requests: Sequence[Request], noise: NoiseSource | None = None
    ) -> list[Plan]:
        """In one batch. Each plan is what it would be alone, up to rounding."""
        units, plans = self.card.units, []
        prefix = self.sampler.encode(self.inputs(*requests))
        sampled = self.sampler.sample(prefix, [self.order(each, noise) for each in requests])
        heads = {name: prefix.heads[name].cpu() for name in _PREDICTION_HEADS}
        for row, (request, (drawn, chosen)) in enumerate(zip(requests, sampled, strict=True)):
            state = units.from_radians(request.observation.joints_rad)
            chunk = self.statistics.restore_chunk(drawn.chunks[chosen].cpu().numpy(), state)
            success, completion = (
                float(activate(head, heads[head][row]))
                if head in self.card.trained_heads
                else math.nan
                for head in ("success", "completion")
            )
            garment_type = GARMENT_TYPES[int(heads["garment_type"][row].argmax())]
            plans.append(
                Plan(units.to_radians(chunk), Prediction(garment_type, success, completion))
            )
        return plans

    def inputs(self, *requests: Request) -> Inputs:
        observations = [request.observation for request in requests]
        frames = [image for observation in observations for image in observation.images]
        pixels = self._letterbox(frames).unflatten(0, (len(requests), -1))
        states = self.card.units.from_radians(np.array([each.joints_rad for each in observations]))
        garments = np.array([each.garment_type.id for each in requests])
        committed = self._encode_committed(requests)
        arrays = self.statistics.normalise_state(states), garments, committed
        return Inputs(pixels, *map(self.sampler.tensor, arrays))

    def _letterbox(self, frames: list[np.ndarray]) -> torch.Tensor:
        size = self.card.architecture.vision.image
        if self.card.compiled == "triton" and any(frame.shape[:2] != size for frame in frames):
            return letterbox_on_device(frames, size, self.device)
        return self.sampler.tensor(np.array([letterbox(frame, size) for frame in frames]))

    def _encode_committed(self, requests: Sequence[Request]) -> np.ndarray:
        chunks = np.zeros((len(requests), HORIZON, len(JOINTS)))
        for chunk, request in zip(chunks, requests, strict=True):
            if count := request.committed_steps:
                chunk[:count] = self._normalise_anchors(request)[:count]
        step_counts = np.array([request.committed_steps for request in requests])
        return encode_committed(chunks, step_counts, self.card.architecture.max_committed_steps)

    def _normalise_anchors(self, request: Request) -> np.ndarray:
        units = self.card.units
        state = units.from_radians(request.observation.joints_rad)
        return self.statistics.normalise_chunk(units.from_radians(request.anchors_rad), state)

    def order(self, request: Request, noise: NoiseSource | None = None) -> Order:
        anchors = self._normalise_anchors(request)
        seeded = functools.partial(self.statistics.draw_noise, np.random.default_rng(request.seed))
        return Order(request.garment_type.id, anchors, request.knobs, noise or seeded)

    def warm_up(self) -> None:
        """Pay first-call costs now, before any arm waits for an answer."""
        height, width = self.image_size
        images = [np.zeros((2 * height, 2 * width, 3), np.uint8)] * len(CAMERAS)
        trials = list(self.card.knobs.items())
        if self.card.compiled == "triton":
            # A knob that changes later then costs a graph capture, but no compilation.
            trials += [
                (GARMENT_TYPES[0], Knobs(candidates=count, pick_at_random=True, euler_steps=1))
                for count in _CANDIDATE_COUNTS_FOR_EVERY_KERNEL
            ]
            trials += [  # the shapes of best-of-N's second draw
                (name, knobs.model_copy(update={"candidates": 2 * knobs.candidates}))
                for name, knobs in self.card.knobs.items()
                if knobs.candidates > 1
            ]
        elif self.is_compiled:  # one chunk and several compile apart, and the knobs may change
            trials += [(GARMENT_TYPES[0], Knobs(candidates=count)) for count in (1, 2)]
        for garment_type, knobs in trials:
            anchors_rad = np.tile(HOME_RAD, (knobs.anchor_steps, 1))
            self.plan(Request(Observation(images, HOME_RAD), garment_type, anchors_rad, knobs, 0))


def _check_device(card: Card, device: torch.device) -> None:
    if card.precision == "float8" and card.compiled != "triton":
        raise FoldbotError("precision=float8 needs compiled=triton: set both, or neither")
    if card.compiled == "triton" and device.type != "cuda":
        raise FoldbotError(f"compiled=triton needs a GPU, but the device is {device}: leave it out")
    if card.precision == "int8" and not (
        device.type == "cpu" and torch.backends.mkldnn.is_available()
    ):
        raise FoldbotError("precision=int8 is for x86 CPUs: add the device cpu, or leave it out")
    if card.precision == "float8" and torch.cuda.get_device_capability() < MIN_FLOAT8_CAPABILITY:
        raise FoldbotError(
            "precision=float8 needs a GPU of compute capability 8.9 or later (RTX 40, H100), "
            f"which the device {device} is not: leave it out"
        )


def _use_triton_kernels(network: Network, precision: str) -> None:
    """Triton is imported only here, because torch's CPU builds lack it."""
    from fold_policy.gpu.float8 import quantise_prefix
    from fold_policy.gpu.operations import fuse_layers

    fuse_layers(network)
    if precision == "float8":
        quantise_prefix(network)
