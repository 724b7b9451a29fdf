"""A policy that LeRobot trained, such as ACT, behind the interface of our own."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference

from fold_core.arm import HOME_RAD
from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_core.knobs import HORIZON, Knobs
from fold_core.planning import Plan, Prediction, Request
from fold_core.robot import CAMERAS, JOINTS, Observation
from fold_policy.card import Terms
from fold_policy.checkpoint import pick_device
from fold_policy.foreign.stock_interface import PREPROCESSOR_FILE, PolicyInterface, read_interface
from fold_policy.images import letterbox

_BLEND_STEPS = 5
_MAX_CAUSE_LENGTH = 400


class StockPolicy:
    """It has no heads, guidance or candidates, and ignores the knobs for those."""

    image_size: tuple[int, ...] = ()  # each camera may have its own

    def __init__(self, folder: Path, overrides: Iterable[str] = (), device: str = "auto") -> None:
        self._device = pick_device(device)
        if not (folder / PREPROCESSOR_FILE).is_file():
            raise FoldbotError(
                f"{folder} has no {PREPROCESSOR_FILE}, like the policies from before LeRobot 0.4. "
                "Convert it: python -m lerobot.processor.migrate_policy_normalization "
                f"--pretrained-path {folder}"
            )
        with _explain_lerobot_errors(folder):
            config = PreTrainedConfig.from_pretrained(folder)
            config.device = self._device.type
            config.trust_remote_code = False
            if hasattr(config, "pretrained_backbone_weights"):
                config.pretrained_backbone_weights = None  # it would fetch what it then overwrites
            self._interface = read_interface(folder, config)
            self._step_count = getattr(config, "n_action_steps", None) or getattr(
                config, "action_chunk_size", 1
            )
            self.card = _build_terms(folder, self._interface, self._step_count, list(overrides))
            policy_class = get_policy_class(config.type)
            self.network = policy_class.from_pretrained(folder, config=config, strict=True)
            self._preprocess, self._postprocess = make_pre_post_processors(
                config,
                str(folder),
                preprocessor_overrides={"device_processor": {"device": config.device}},
            )

    @torch.inference_mode()
    def plan(self, request: Request) -> Plan:
        interface = self._interface
        state = np.empty(len(JOINTS), np.float32)
        state[interface.state_indices] = self.card.units.from_radians(
            request.observation.joints_rad
        )
        frame = {interface.state_key: state}
        # Turning an image by 180 degrees is its own inverse, so this restores the training view.
        images = interface.mapping.upright(request.observation.images)
        for camera in interface.cameras:
            frame[camera.key] = letterbox(images[camera.camera_index], camera.size)
        torch.manual_seed(request.seed)
        batch = prepare_observation_for_inference(frame, self._device, interface.task)
        steps = self._predict_chunk(batch)[:, interface.action_indices]
        chunk_rad = self.card.units.to_radians(
            steps[np.minimum(np.arange(HORIZON), len(steps) - 1)]
        )
        nothing = Prediction(request.garment_type, math.nan, math.nan)
        return Plan(_spliced(request.anchors_rad, chunk_rad), nothing)

    def _predict_chunk(self, batch: dict[str, torch.Tensor]) -> np.ndarray:
        """Return (steps, 12), in the policy's units and order, from this observation alone."""
        for component in (self.network, self._preprocess, self._postprocess):
            component.reset()
        batch = self._preprocess(batch)
        if self.network.config.observation_delta_indices is None:
            chunk = self.network.predict_action_chunk(batch)
        else:  # Diffusion and VQ-BeT read a queue of observations that only select_action fills
            actions = [self.network.select_action(dict(batch)) for _ in range(self._step_count)]
            chunk = torch.stack(actions, dim=1)
        return self._postprocess(chunk)[0].double().cpu().numpy()

    def plan_many(self, requests: Sequence[Request]) -> list[Plan]:
        return list(map(self.plan, requests))

    def warm_up(self) -> None:
        seen = Observation([np.zeros((48, 64, 3), np.uint8)] * len(CAMERAS), HOME_RAD)
        self.plan(Request(seen, GARMENT_TYPES[0], HOME_RAD[None], Knobs(), 0))


def _spliced(anchors_rad: np.ndarray, chunk_rad: np.ndarray) -> np.ndarray:
    """It cannot plan around what is already committed, so the seam is faded out afterwards."""
    if not (count := len(anchors_rad)):
        return chunk_rad
    shares = (1 - np.arange(1, HORIZON - count + 1) / _BLEND_STEPS).clip(0)
    seam_rad = anchors_rad[-1] - chunk_rad[count - 1]
    return np.concatenate([anchors_rad, chunk_rad[count:] + np.outer(shares, seam_rad)])


@contextmanager
def _explain_lerobot_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except FoldbotError:
        raise
    except ImportError as error:  # LeRobot's message names the extra to install
        raise FoldbotError(f"{directory} needs a LeRobot dependency: {error}") from None
    except Exception as error:  # noqa: BLE001 (each policy type, and draccus, has its own errors)
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
        raise FoldbotError(
            f"LeRobot {version('lerobot')} cannot load {directory}: {cause}. If another release or "
            "a plugin trained it, install that (uv pip install lerobot==VERSION), or remove from "
            "config.json the fields that this release no longer has"
        ) from None


def _build_terms(
    directory: Path, interface: PolicyInterface, step_count: int, overrides: list[str]
) -> Terms:
    """LeRobot records neither units nor rate with a policy."""
    stated = {"units": interface.units, "rate_hz": interface.rate_hz}
    known = {name: value for name, value in stated.items() if value}
    given = {override.partition("=")[0].strip().lower() for override in overrides}
    if missing := [name for name in stated if name not in known and name not in given]:
        raise FoldbotError(
            f"{directory} does not record its units or rate: set {' and '.join(missing)}, as in "
            "units=degrees rate_hz=30. LeRobot's -100 to 100 is neither degrees nor radians, and "
            "cannot be run"
        )
    knobs = Knobs(execute_steps=min(step_count, HORIZON), anchor_steps=0)
    defaults = {"units": "radians", "rate_hz": 30, "knobs": dict.fromkeys(GARMENT_TYPES, knobs)}
    return Terms.parse(defaults | known, directory).overridden(overrides)
