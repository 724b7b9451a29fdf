"""LeRobot's own policies get the joints, cameras and processors that their files state."""

import importlib.util
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType
from fold_core.knobs import Knobs
from fold_core.lerobot_features import ACTION, IMAGES, SIM_VIDEO_KEYS, STATE, VIDEO_KEYS
from fold_core.name_map import MAPPING_FILE
from fold_core.planning import Request
from fold_core.robot import JOINTS, Observation
from fold_policy.foreign.stock import StockPolicy

POSE_RAD = np.arange(12) / 10
RIGHT_FIRST = [f"{joint}.pos" for joint in (*JOINTS[6:], *JOINTS[:6])]
OVERRIDES = ["units=radians", "rate_hz=30"]
CAMERA_LEVELS = (51, 102, 153)
OBSERVATION = Observation([np.full((64, 64, 3), c, np.uint8) for c in CAMERA_LEVELS], POSE_RAD)
REQUEST = Request(OBSERVATION, GarmentType.TOP_LONG, np.empty((0, 12)), Knobs(), 0)


def save_policy(directory, policy_type, camera_keys, **settings):
    """Its inputs are not rescaled, and its actions are POSE_RAD with a deviation of 1e-6."""
    inputs = dict.fromkeys(camera_keys, PolicyFeature(FeatureType.VISUAL, (3, 64, 64)))
    config = make_policy_config(
        policy_type,
        input_features=inputs | {STATE: PolicyFeature(FeatureType.STATE, (12,))},
        output_features={ACTION: PolicyFeature(FeatureType.ACTION, (12,))},
        pretrained_backbone_weights=None,
        device="cpu",
        **settings,
    )
    stats = {key: {"mean": torch.zeros(3, 1, 1), "std": torch.ones(3, 1, 1)} for key in inputs}
    stats[STATE] = {"mean": torch.zeros(12), "std": torch.ones(12)}
    stats[STATE] |= {"min": -torch.ones(12), "max": torch.ones(12)}
    action = torch.tensor(POSE_RAD).float()
    stats[ACTION] = {"mean": action, "std": torch.full((12,), 1e-6)}
    stats[ACTION] |= {"min": action - 1e-6, "max": action + 1e-6}
    network = get_policy_class(policy_type)(config)
    for component in (network, *make_pre_post_processors(config, dataset_stats=stats)):
        component.save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def saved_act(tmp_path_factory):
    sizes = {"dim_model": 32, "dim_feedforward": 32, "n_encoder_layers": 1, "use_vae": False}
    return save_policy(tmp_path_factory.mktemp("act"), "act", VIDEO_KEYS, **sizes)


@pytest.fixture
def act(saved_act, tmp_path):
    return shutil.copytree(saved_act, tmp_path / "act")


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_training_set(policy_directory, state_names, action_names, camera_keys=VIDEO_KEYS):
    root = policy_directory.parent / "dataset"
    (root / "meta").mkdir(parents=True)
    features = {key: {"shape": [64, 64, 3]} for key in camera_keys}
    features[STATE] = {"shape": [12], "names": state_names}
    features[ACTION] = {"shape": [12], "names": action_names}
    (root / "meta/info.json").write_text(json.dumps({"fps": 15, "features": features}))
    pd.DataFrame({"task_index": [0]}, ["Fold the towel"]).to_parquet(root / "meta/tasks.parquet")
    (policy_directory / "train_config.json").write_text(
        json.dumps({"dataset": {"root": str(root)}})
    )


def record_inputs(policy):
    """Return the batch that the network receives for REQUEST."""
    batches = []
    policy.network.model.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0]))
    policy.plan(REQUEST)
    return batches[0]


def test_joint_order_rate_and_task_come_from_the_training_set(act):
    add_training_set(act, {"motors": list(JOINTS[::-1])}, RIGHT_FIRST)

    policy = StockPolicy(act, ["units=radians"], "cpu")

    batch = record_inputs(policy)
    np.testing.assert_allclose(batch[STATE][0], POSE_RAD[::-1], atol=1e-6)
    np.testing.assert_allclose(policy.plan(REQUEST).chunk_rad[0], np.roll(POSE_RAD, 6), atol=1e-4)
    assert batch["task"] == ["Fold the towel"]
    assert policy.card.rate_hz == 15


def test_unknown_joint_names_are_refused(act):
    add_training_set(act, [f"motor_{index}" for index in range(12)], None)

    with pytest.raises(FoldbotError, match="joint order is unknown"):
        StockPolicy(act, OVERRIDES, "cpu")


def test_mapping_file_gives_the_order_without_a_training_set(act):
    mapping = {
        "commands": {"topic": ACTION, "order": RIGHT_FIRST},
        "units": "radians",
        "rate_hz": 20,
    }
    (act / MAPPING_FILE).write_text(json.dumps(mapping))

    chunk_rad = StockPolicy(act, [], "cpu").plan(REQUEST).chunk_rad

    np.testing.assert_allclose(chunk_rad[0], np.roll(POSE_RAD, 6), atol=1e-4)


def rename_cameras(policy_directory, source_keys):
    path = policy_directory / "policy_preprocessor.json"
    steps = json.loads(path.read_text())["steps"]
    steps[0]["config"]["rename_map"] = dict(zip(source_keys, VIDEO_KEYS, strict=True))
    update_json(path, steps=steps)


def read_camera_levels(policy):
    batch = record_inputs(policy)
    return [round(255 * float(batch[key].mean())) for key in VIDEO_KEYS]


def test_cameras_follow_the_preprocessors_rename_map(act):
    rename_cameras(act, SIM_VIDEO_KEYS[::-1])

    assert read_camera_levels(StockPolicy(act, OVERRIDES, "cpu")) == list(CAMERA_LEVELS[::-1])


def test_unknown_camera_is_refused_until_it_is_mapped(act):
    rename_cameras(act, [IMAGES + "front", *VIDEO_KEYS[1:]])
    with pytest.raises(FoldbotError, match=r"reads observation\.images\.front"):
        StockPolicy(act, OVERRIDES, "cpu")

    (act / MAPPING_FILE).write_text("cameras: {top: front}")

    assert read_camera_levels(StockPolicy(act, OVERRIDES, "cpu")) == list(CAMERA_LEVELS)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"removed_field": 1}, r"LeRobot \d.*removed_field.*another release"),
        ({"type": "plugin_policy"}, r"LeRobot \d.*plugin_policy.*install"),
        ({"dim_model": 64}, r"LeRobot \d.*size mismatch"),
    ],
)
def test_config_that_this_release_cannot_load_is_refused_with_the_cause(
    act, changes, expected_message
):
    update_json(act / "config.json", **changes)

    with pytest.raises(FoldbotError, match=expected_message):
        StockPolicy(act, OVERRIDES, "cpu")


def test_policy_without_processors_names_the_migration_command(act):
    (act / "policy_preprocessor.json").unlink()

    with pytest.raises(FoldbotError, match=r"lerobot\.processor\.migrate_policy_normalization"):
        StockPolicy(act, OVERRIDES, "cpu")


@pytest.mark.skipif(bool(importlib.util.find_spec("diffusers")), reason="diffusers is installed")
def test_missing_dependency_names_the_extra_to_install(act):
    config = json.loads((act / "config.json").read_text())
    features = {key: config[key] for key in ("input_features", "output_features")}
    (act / "config.json").write_text(json.dumps({"type": "diffusion", "n_obs_steps": 1} | features))

    with pytest.raises(FoldbotError, match=r"lerobot\[diffusion\]"):
        StockPolicy(act, OVERRIDES, "cpu")


@pytest.mark.filterwarnings("ignore:To evaluate in the environment")
def test_policy_with_an_observation_queue_runs(tmp_path):
    sizes = {"gpt_n_layer": 1, "gpt_hidden_dim": 16, "gpt_input_dim": 16, "gpt_output_dim": 16}
    save_policy(tmp_path, "vqbet", VIDEO_KEYS[:1], n_obs_steps=1, crop_shape=None, **sizes)

    plan = StockPolicy(tmp_path, OVERRIDES, "cpu").plan(REQUEST)

    np.testing.assert_allclose(plan.chunk_rad[4], POSE_RAD, atol=1e-4)
