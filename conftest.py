"""Fixtures that every package's tests share."""

import fcntl
import functools
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile(
    "foldbot", derandomize=True, deadline=None, max_examples=40, database=None
)
settings.load_profile("foldbot")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # two tests run at once, and idle threads spin
os.environ.setdefault("MUJOCO_GL", "egl")  # a test may import mujoco before the simulator sets this
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")  # runs the GPU's kernels in NumPy


def _keeps_time(path):
    has_graph = path.parents[1].name in ("fold_bringup", "fold_hw_so101", "fold_ros")
    return has_graph or path.stem == "test_flywheel"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share its fixtures. Those with deadlines run one at a time."""
    for item in items:
        group = "timed" if _keeps_time(item.path) else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@functools.cache
def _open_shared_directory(config):
    """Return a descriptor of the directory that holds each worker's temporary directory."""
    return os.open(Path(config.option.basetemp).parent, os.O_RDONLY)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item, nextitem):
    """The other tests wait until those with deadlines, the first group, have all finished.

    A low priority is not enough: two cores may be hardware threads that slow each other.
    """
    if "PYTEST_XDIST_WORKER" not in os.environ:
        return (yield)
    descriptor = _open_shared_directory(item.config)
    fcntl.flock(descriptor, fcntl.LOCK_EX if _keeps_time(item.path) else fcntl.LOCK_SH)
    try:
        return (yield)
    finally:
        if not (_keeps_time(item.path) and nextitem and _keeps_time(nextitem.path)):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of frames and converted checkpoints."""
    from fold_core.files import cache_folder

    folder, kernels = tmp_path_factory.mktemp("cache"), cache_folder("kernels").resolve()
    kernels.mkdir(parents=True, exist_ok=True)
    (folder / "kernels").symlink_to(kernels)  # set-up compiled these, which takes a minute
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOLDBOT_CACHE", str(folder))
        yield


@pytest.fixture(scope="session", autouse=True)
def _private_ros_domain():
    """No test reaches a graph that the user, or another test process, is running."""
    from fold_bringup.isolation import enter_private_domain

    enter_private_domain()


@pytest.fixture(autouse=True)
def _ordinary_priority():
    """As root, LeRobot's AV1 encoder makes its caller a real-time thread that starves others."""
    policy, parameters = os.sched_getscheduler(0), os.sched_getparam(0)
    yield
    os.sched_setscheduler(0, policy, parameters)


@pytest.fixture(scope="session")
def golden():
    """The folder of outputs from the paper's own code."""
    if not os.environ.get("FOLD_GOLDEN"):
        pytest.skip("FOLD_GOLDEN is not set")
    return Path(os.environ["FOLD_GOLDEN"])


@pytest.fixture(scope="session", params=["sim", "real"])
def variant(request, golden):
    return golden / "model" / request.param


@pytest.fixture(scope="session")
def tiny():
    """The paper's architecture with every part present, at a size that runs in milliseconds."""
    from fold_policy.architecture import Architecture

    vision = {"width": 16, "depth": 2, "heads": 2, "mlp": 24, "patch": 8, "image": (16, 16)}
    towers = {"prefix": {"width": 24, "mlp": 40}, "expert": {"width": 20, "mlp": 28}}
    return Architecture(vision=vision, **towers, depth=2, heads=3, head_size=8, fast_vocabulary=160)


@pytest.fixture(scope="session")
def tiny_checkpoint(tiny, tmp_path_factory):
    """One of our own folders, with random weights and noise that is correlated in time."""
    import numpy as np
    import torch

    from fold_core.garments import GARMENT_TYPES
    from fold_core.knobs import Knobs
    from fold_policy import checkpoint
    from fold_policy.card import Card
    from fold_policy.network.model import Network
    from fold_policy.statistics import Statistics

    torch.manual_seed(0)
    weights = {k: v + 0.1 * torch.randn_like(v) for k, v in Network(tiny).state_dict().items()}
    rng = np.random.default_rng(0)
    states = rng.uniform(-1.5, 1.5, (800, 12))
    chunks = states[:, None] + 0.02 * rng.standard_normal((800, 30, 12)).cumsum(1)
    card = Card(
        architecture=tiny,
        units="radians",
        rate_hz=30,
        knobs=dict.fromkeys(GARMENT_TYPES, Knobs(euler_steps=4)),
        trained_heads=("garment_type", "success", "completion"),
    )
    folder = tmp_path_factory.mktemp("tiny")
    checkpoint.save(folder, card, weights, Statistics.fit(states, chunks))
    return folder


@pytest.fixture(scope="module")
def lehome(tmp_path_factory):
    from lehome_tools import install

    with pytest.MonkeyPatch.context() as patch:
        yield install(tmp_path_factory.mktemp("le home"), patch)
