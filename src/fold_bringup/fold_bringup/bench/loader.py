"""The time to load one shuffled sample of three cameras and a chunk, beside `LeRobotDataset`.

Ours come at the network's size. The peer's are left at the cameras', which only favours it.
"""

import functools
import itertools
import os
import time
from collections import deque
from contextlib import closing
from unittest import mock

import numpy as np

from fold_bringup.bench import footage
from fold_bringup.bench.trial import Figures, Trial, median_s, timed_s
from fold_core.knobs import HORIZON
from fold_trainer.corpus import Corpus
from fold_trainer.recipe import RECIPES, Source
from fold_trainer.samples import Samples
from fold_trainer.workers import Crew, available_cores

_BATCH, _BATCHES = 32, 10


def ours(trial: Trial) -> Figures:
    dataset, rng = footage.dataset(trial), np.random.default_rng(0)
    recipe = RECIPES[trial.preset].model_copy(update={"frame_stride": 1})
    size, figures = recipe.architecture.vision.image, {}
    for name, limit_gb in (("beyond_cache", "0"), ("cached", "")):
        variables = {"FOLDBOT_CACHE": str(trial.folder / name), "FOLDBOT_CACHE_GB": limit_gb}
        with mock.patch.dict(os.environ, variables), closing(Crew(available_cores())) as crew:
            began_s = time.perf_counter()
            source = Source(path=dataset.root)
            corpus = Corpus(source, list(dataset), recipe, size, footage.RATE_HZ, crew)
            samples = Samples([corpus], recipe, size)
            figures["cache_s_a_frame"] = (time.perf_counter() - began_s) / len(corpus)
            seconds = median_s(functools.partial(_load, samples, rng), _BATCHES) / _BATCH
        figures[f"{name}_samples_per_s"] = 1 / seconds
    frame_bytes = sum(reel.bytes for reel in corpus.reels) / len(corpus)
    return {"seconds": seconds, "frames": len(corpus), "cache_bytes_a_frame": frame_bytes} | figures


def _load(samples: Samples, rng: np.random.Generator) -> None:
    rows = samples.draw(_BATCH, rng)
    samples.pixels(rows)
    samples.chunks(rows)


def peer(trial: Trial) -> Figures:
    """The best of its decoders, each in this process and in a worker on every core."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from lerobot.utils.import_utils import get_safe_default_video_backend
    from torch.utils.data import DataLoader, RandomSampler

    root, rates = trial.folder / "peer", {}
    episodes = (
        zip(e.joints_rad, e.actions_rad, e.frames, strict=True) for e in footage.dataset(trial)
    )
    footage.write_with_lerobot(root, episodes)
    chunk_s = {"action": (np.arange(HORIZON) / footage.RATE_HZ).tolist()}
    decoders = sorted({get_safe_default_video_backend(), "pyav"})  # torchcodec needs FFmpeg
    for workers, decoder in itertools.product((available_cores(), 0), decoders):
        theirs = LeRobotDataset(
            "foldbot/bench",
            root,
            delta_timestamps=chunk_s,
            video_backend=decoder,
            return_uint8=True,
        )
        shuffled = RandomSampler(theirs, num_samples=_BATCH * (2 + 2 * _BATCHES))
        batches = iter(DataLoader(theirs, _BATCH, sampler=shuffled, num_workers=workers))
        list(itertools.islice(batches, 2))
        seconds = timed_s(functools.partial(deque, batches, 0))
        rates[f"{decoder}, {workers} workers"] = 2 * _BATCHES * _BATCH / seconds
    return {"seconds": 1 / max(rates.values()), "samples_per_s": rates}
