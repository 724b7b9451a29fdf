"""Turns whatever `--checkpoint` names into a folder, and that into a policy."""

import hashlib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from fold_core.errors import FoldbotError, reading
from fold_core.files import cache_folder, read_json
from fold_policy.card import CARD_FILE, POINTER_FILE, Card, Pointer, version_folder
from fold_policy.hub import local_folder

if TYPE_CHECKING:
    from fold_policy.foreign.stock import StockPolicy
    from fold_policy.policy import Policy

_STOCK_FILE = "policy_preprocessor.json"
_STOCK_MODEL_FILES = ("config.json", "model.safetensors")
_CONVERTER_VERSION = 1  # part of the cache key: raise it when conversion changes
_log = logging.getLogger(__name__)


def resolve(checkpoint: str | None, *, to_run: bool = False) -> Path:
    """`checkpoint` is our folder, run or store, an Orbax folder or a Hub id; none is shipped.

    If it is only `to_run`, it may also be a LeRobot policy, or the run that trained one.
    """
    folder = local_folder(checkpoint or "shipped")
    if (folder / POINTER_FILE).is_file():
        folder /= version_folder(Pointer.load(folder / POINTER_FILE).version)
    for ours in (folder, folder / "checkpoint"):
        if (ours / CARD_FILE).is_file():
            return ours
    if (folder / "params").is_dir():
        return _converted(folder)
    for theirs in (
        folder,
        folder / "pretrained_model",
        folder / "checkpoints/last/pretrained_model",
    ):
        # Before LeRobot 0.4 there were no processor files. Loading says how to migrate those.
        has_weights = all((theirs / name).is_file() for name in _STOCK_MODEL_FILES)
        if (theirs / _STOCK_FILE).is_file() or (to_run and has_weights):
            if not to_run:
                raise FoldbotError(f"{checkpoint} is a LeRobot policy, which foldbot can only run")
            return theirs
    raise FoldbotError(
        f"{checkpoint} is not a checkpoint: it holds neither {CARD_FILE} nor params/"
    )


def is_pi05(folder: Path) -> bool:
    """Whether it holds LeRobot's pi0.5, from which training can start."""
    config = folder / "config.json"
    with reading(config):
        return config.is_file() and read_json(config).get("type") == "pi05"


def load(
    folder: Path, overrides: Iterable[str] = (), device: str = "auto"
) -> "Policy | StockPolicy":
    """What `resolve` found. Only now is torch imported."""
    if (folder / CARD_FILE).is_file():
        from fold_policy.policy import Policy

        return Policy.load(folder, overrides, device)
    from fold_policy.foreign.stock import StockPolicy

    return StockPolicy(folder, overrides, device)


def _converted(folder: Path) -> Path:
    files = sorted(path for part in ("params", "assets") for path in (folder / part).rglob("*"))
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    key = hashlib.sha256(repr((_CONVERTER_VERSION, stamps)).encode()).hexdigest()[:20]
    out = cache_folder("checkpoints") / key
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(out.with_suffix(".lock")):
        if not (out / CARD_FILE).exists():
            from fold_policy.foreign.orbax import convert  # brings in torch

            _log.info(f"Converting {folder}, once, into {out}")
            convert(folder, out)
    card = Card.load(out / CARD_FILE)
    size = card.architecture
    _log.info(
        f"This is the paper's {'sim' if size.advantage else 'real'} variant. Its files do not "
        f"record these, so they are assumed unless you set them: xsa={str(size.xsa).lower()} "
        f"rotate_top_image={str(size.rotate_top_image).lower()} units={card.units} "
        f"rate_hz={card.rate_hz}"
    )
    return out
