"""Online distillation: the ray caster against MuJoCo, the labels, and a run from end to end."""

import json
from contextlib import closing

import numpy as np
import pytest
import torch
import torch._dynamo  # before any rendering: its LLVM crashes if it is loaded after that of Mesa

from fold_core.episode import Notes
from fold_core.errors import FoldbotError
from fold_core.garments import garment_for_seed
from fold_core.success import Level
from fold_policy import checkpoint
from fold_policy.card import SHIPPED
from fold_policy.images import letterbox
from fold_policy.policy import Policy
from fold_sim_bridge.embedded.export import export_appearances, export_geometry
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_sim_bridge.scenery import Scenery
from fold_sim_bridge.teacher import Teacher
from fold_trainer.distill.actor import stack_rows
from fold_trainer.distill.labels import label_episode
from fold_trainer.distill.renderer import IDEAL_SENSOR, Renderer
from fold_trainer.distill.replay import RingBuffer
from fold_trainer.distill.run import distill
from fold_trainer.distill.settings import Settings
from fold_trainer.drivers import TeacherDriver
from fold_trainer.rollout import play_together, roll_out

CPU, IMAGE_SIZE = torch.device("cpu"), (96, 128)


@pytest.fixture(scope="module")
def renderer():
    return Renderer(IMAGE_SIZE, CPU)


@pytest.fixture(scope="module")
def simulator():
    with closing(EmbeddedSimulator()) as simulator:
        yield simulator


def to_batch(arrays):
    return {name: torch.as_tensor(values)[None] for name, values in arrays.items()}


@pytest.mark.parametrize(
    ("seed", "scenery", "max_mean_error"),
    [
        (0, Scenery(), 0.5),
        (1, Scenery(level=Level.HARD), 0.5),
        (2, Scenery(level=Level.WILD, wild_parts=("table", "overhead")), 1.5),
        (3, Scenery(level=Level.WILD, wild_parts=("shadows",)), 1.5),
    ],
)
def test_ray_caster_matches_mujoco(renderer, simulator, seed, scenery, max_mean_error):
    simulator.reset(garment_for_seed(seed), seed, scenery=scenery)
    teacher = Teacher(simulator.joints_rad())
    for _ in range(45):
        simulator.step(teacher.act(simulator.garment_state()))
    expected = np.array([letterbox(frame, IMAGE_SIZE) for frame in simulator.render()])
    geometry = to_batch(export_geometry(simulator.model, simulator.data))
    appearances = to_batch(next(export_appearances(simulator.snapshot().staging, 1)))
    row, sensors = torch.tensor([0]), torch.tensor(np.tile(IDEAL_SENSOR, (1, 3, 1)))

    [frames] = renderer.render(geometry, appearances, row, row, sensors, seed=0).numpy()

    assert abs(frames.astype(int) - expected).mean() < max_mean_error


def test_shifted_cloth_moves_its_frame_and_its_labels_together(simulator):
    simulator.reset(garment_for_seed(3), 3)
    rng, scenes = np.random.default_rng(0), []
    game = roll_out(
        simulator,
        TeacherDriver(30, 0, rng),
        Notes(),
        film=False,
        max_steps=70,
        watch=lambda *_: scenes.append(export_geometry(simulator.model, simulator.data)),
    )
    [episode] = play_together([game], None)
    geometry, statistics = stack_rows(scenes), checkpoint.load_statistics(SHIPPED)

    shifted = label_episode(episode, geometry, statistics, Settings(), rng)
    plain = label_episode(episode, geometry, statistics, Settings(cloth_shift_m=0), rng)

    shifts_m = (shifted["vertices"] - plain["vertices"])[:, 0, :2]
    target_shifts_m = 0.07 * (shifted["target/geometry"] - plain["target/geometry"])[:, :2]
    np.testing.assert_allclose(target_shifts_m, shifts_m, atol=1e-6)
    is_relabelled = (shifted["actions"] != plain["actions"]).any(axis=(1, 2))
    np.testing.assert_array_equal(is_relabelled, shifts_m.any(axis=1))
    is_held = episode.pinching.any(axis=1)
    assert is_held.any()
    assert is_relabelled.any()
    assert not is_relabelled[is_held].any()


def test_ring_buffer_overwrites_the_oldest_rows():
    buffer = RingBuffer(3, CPU, ("value",))

    buffer.append({"value": np.array([1.0, 2.0])})
    buffer.append({"value": np.array([3.0, 4.0])})

    assert buffer.columns["value"].tolist() == [4, 2, 3]
    assert buffer.get_host_column("value").tolist() == [4, 2, 3]


def test_image_size_that_the_renderer_cannot_produce_is_refused():
    with pytest.raises(FoldbotError, match="224x224"):
        Renderer((224, 224), CPU)


def test_run_trains_the_delay_input_and_writes_a_checkpoint(tmp_path):
    settings = Settings(
        minutes=0.03,
        batch=2,
        compile=False,
        max_steps=8,
        simulators=1,
        actors_per_worker=1,
        appearances_per_episode=1,
        sample_capacity=100,
        appearance_capacity=100,
    )

    distill(SHIPPED, settings, tmp_path, "cpu", worker_count=1)

    trained = Policy.load(tmp_path / "checkpoint", ["compiled=false"], "cpu")
    assert trained.network.committed_projection.any()
    assert json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["steps"] > 0
