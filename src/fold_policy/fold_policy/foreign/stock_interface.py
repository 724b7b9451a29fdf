"""What a LeRobot policy's files and training set state about its inputs and outputs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.configs.policies import PreTrainedConfig
from lerobot.datasets.io_utils import load_tasks
from lerobot.utils.constants import HF_LEROBOT_HOME

from fold_core.errors import FoldbotError, reading
from fold_core.files import read_json
from fold_core.garments import TASK
from fold_core.lerobot_features import (
    ACTION,
    IMAGES,
    REAL_VIDEO_KEYS,
    SIM_VIDEO_KEYS,
    STATE,
    VIDEO_KEYS,
    find_joint_indices,
    is_written_by_foldbot,
    read_value_names,
)
from fold_core.name_map import MAPPING_FILE, NameMap
from fold_core.robot import CAMERAS, JOINTS
from fold_core.units import Units

PREPROCESSOR_FILE = "policy_preprocessor.json"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CameraInput:
    key: str  # before the preprocessor renames it
    camera_index: int  # in CAMERAS
    size: tuple[int, int]  # height and width


@dataclass(frozen=True)
class PolicyInterface:
    mapping: NameMap
    cameras: list[CameraInput]
    state_key: str
    state_indices: np.ndarray  # (12,) where each of JOINTS is in the policy's state
    action_indices: np.ndarray  # (12,)
    task: str
    units: Units | None
    rate_hz: int | None


def read_interface(directory: Path, config: PreTrainedConfig) -> PolicyInterface:
    """Refuse a policy that needs more than one of our observations gives."""
    if config.n_obs_steps != 1:
        raise FoldbotError(
            f"{directory} has n_obs_steps={config.n_obs_steps}, but a plan gets the observation "
            "of one tick: train it with LeRobot's --policy.n_obs_steps=1"
        )
    shapes = {key: tuple(feature.shape) for key, feature in config.input_features.items()}
    action_shape = tuple(config.action_feature.shape) if config.action_feature else None
    if {shapes.pop(STATE, None), action_shape} != {(len(JOINTS),)}:
        raise FoldbotError(f"{directory} is not a policy for two arms of six joints each")
    root = _find_training_set(directory)
    mapping = NameMap().for_source(directory, *filter(None, [root]))
    source_keys = _read_source_keys(directory)
    state_key = source_keys.get(STATE, STATE)
    with reading(f"the training set of {directory}"):
        info = read_json(root / "meta/info.json") if root else {}
        features = info.get("features", {})
        state_names, action_names = (
            read_value_names(features, key) if key in features else []
            for key in (state_key, source_keys.get(ACTION, ACTION))
        )
        tasks = list(load_tasks(root).index) if root else []
        rate_hz = round(info["fps"]) if root else mapping.rate_hz
    action_names = list(
        action_names or getattr(config, "action_feature_names", None) or mapping.commands[0].order
    )
    state_names = state_names or list(mapping.states[0].order) or action_names
    if not state_names:
        _log.warning(
            f"Neither {directory} nor a training set on this machine names its joints, so they are "
            f"taken in LeRobot's order, left arm first. If that is wrong, give `order` in "
            f"{directory / MAPPING_FILE}"
        )
    is_in_radians = is_written_by_foldbot(features) or shapes.keys() >= set(SIM_VIDEO_KEYS)
    return PolicyInterface(
        mapping=mapping,
        cameras=_match_cameras(directory, shapes, source_keys, features, mapping),
        state_key=state_key,
        state_indices=_find_indices(directory, state_names, mapping),
        action_indices=_find_indices(directory, action_names or state_names, mapping),
        task=str(tasks[0]) if len(tasks) == 1 else TASK,
        units=Units.RADIANS if is_in_radians else mapping.units,
        rate_hz=rate_hz,
    )


def _find_training_set(directory: Path) -> Path | None:
    if not (path := directory / "train_config.json").is_file():
        return None
    with reading(path):
        dataset = read_json(path)["dataset"]
        root = Path(dataset.get("root") or HF_LEROBOT_HOME / str(dataset.get("repo_id")))
    return root if (root / "meta/info.json").is_file() else None


def _read_source_keys(directory: Path) -> dict[str, str]:
    """Return the dataset's key for each policy input that the preprocessor renames."""
    with reading(directory / PREPROCESSOR_FILE):
        return {
            policy_key: source_key
            for step in read_json(directory / PREPROCESSOR_FILE)["steps"]
            for source_key, policy_key in step.get("config", {}).get("rename_map", {}).items()
        }


def _find_indices(directory: Path, names: Sequence[str], mapping: NameMap) -> np.ndarray:
    try:
        indices = find_joint_indices(mapping.ours(names or JOINTS), directory)
    except FoldbotError as error:
        raise FoldbotError(
            f"{error}, so its joint order is unknown. Rename them under `joints` in "
            f"{directory / MAPPING_FILE}"
        ) from None
    if len(names or JOINTS) != len(JOINTS):
        raise FoldbotError(f"{directory} has 12 joints, but {len(names)} are named for it")
    return indices


def _match_cameras(
    directory: Path,
    shapes: dict[str, tuple[int, ...]],
    source_keys: dict[str, str],
    features: dict[str, Any],
    mapping: NameMap,
) -> list[CameraInput]:
    """`shapes` are the policy's inputs by key, and `features` its training set's, if known."""
    camera_indices = {
        key: index
        for keys in (VIDEO_KEYS, SIM_VIDEO_KEYS, REAL_VIDEO_KEYS)
        for index, key in enumerate(keys)
    }
    for camera, name in mapping.cameras.items():
        camera_indices |= dict.fromkeys((name, IMAGES + name), CAMERAS.index(camera))
    cameras = []
    for policy_key, shape in shapes.items():
        key = source_keys.get(policy_key, policy_key)
        # A fine-tuned policy keeps its base model's camera slots, and masks those without data.
        is_unused = key not in features if features else "empty_camera" in key
        if is_unused and len(shape) == 3:
            continue
        if key not in camera_indices or len(shape) != 3:
            raise FoldbotError(
                f"{directory} reads {key}, but our cameras are {', '.join(CAMERAS)}. If it is one "
                f"of them, say which under `cameras` in {directory / MAPPING_FILE}"
            )
        cameras.append(CameraInput(key, camera_indices[key], (shape[1], shape[2])))
    return cameras
