"""From a `train` command to its recipe, and whether a run directory holds that same run."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from fold_core.config import Config
from fold_core.episode import Episode
from fold_core.errors import FoldbotError
from fold_core.files import write_json
from fold_core.fingerprint import fingerprint_episodes, fingerprint_file
from fold_policy.card import CARD_FILE, WEIGHTS_FILE, Card
from fold_policy.hub import local_folder
from fold_policy.sources import is_pi05, resolve
from fold_trainer.fine_tuning import compute_step_count, make_fine_tuning_recipe
from fold_trainer.recipe import RECIPES, Recipe, preset_for

RUN_FILE = "run.json"
STATE_FILE = "state.safetensors"
REHEARSAL_DIRECTORY = "rehearsal"


class RunRequest(Config):
    """What the user set explicitly, apart from the sources. Defaults supply the rest."""

    preset: str | None = None
    changes: dict[str, Any] = {}  # to the recipe, from `--config` and the options


class Run(Config):
    """`run.json`. Version 1 has only `recipe` and `episodes`."""

    format_version: Literal[1, 2] = 2
    recipe: Recipe
    episodes: list[int]  # how many each source held
    request: RunRequest | None = None
    source_fingerprints: list[str] = []
    start_fingerprint: str | None = None  # of the weights that `start_from` named
    step_count: int | None = None  # below `recipe.steps` with `fine_tune.scale_steps`


def load_resumable_run(output_directory: Path) -> Run | None:
    if not (output_directory / STATE_FILE).exists():
        return None
    return Run.load(output_directory / RUN_FILE)


def resolve_recipe(request: RunRequest, output_directory: Path, device: str) -> Recipe:
    """Return the recipe for `request`, without sources. A run keeps its original defaults."""
    stored = load_resumable_run(output_directory)
    if stored and stored.request == request:
        return stored.recipe.updated({"sources": ()}, "options")
    changes = request.changes
    explicit = RECIPES[request.preset or "small"].updated(changes, "options")
    if explicit.fine_tune and not explicit.start_from:
        raise FoldbotError("fine_tune needs a checkpoint: give --checkpoint, or set start_from")
    preset_name = request.preset or preset_for(explicit.start_from)
    preset = RECIPES[preset_name]
    if stored and stored.format_version == 1:  # it began with the plain preset, and fewer keys
        stored_values = stored.recipe.model_dump(exclude_unset=True)
        defaults = _select_keys(preset.model_dump(mode="json"), stored_values)
        return Recipe.parse(defaults, "preset").updated(changes, "options")
    if preset_name == "full":
        from fold_trainer.gpu_memory import choose_memory_settings  # torch takes seconds to import

        preset = preset.updated(choose_memory_settings(preset_name, device, changes), "GPU memory")
    if (
        not explicit.start_from
        or explicit.adapt.refit
        or is_pi05(local_folder(explicit.start_from))
    ):
        return preset.updated(changes, "options")
    if not request.preset:
        preset = make_fine_tuning_recipe(preset).updated(
            {"fine_tune": {"scale_steps": "steps" not in changes}}, "options"
        )
    knobs_by_type = {
        garment_type: knobs.model_dump() | changes.get("knobs", {})
        for garment_type, knobs in Card.load(resolve(explicit.start_from) / CARD_FILE).knobs.items()
    }
    source = f"knobs, merged with those of {explicit.start_from}"
    return preset.updated({"knobs_by_type": knobs_by_type}, source).updated(changes, "options")


def describe_run(
    recipe: Recipe, by_source: Sequence[Sequence[Episode]], request: RunRequest | None
) -> Run:
    return Run(
        recipe=recipe,
        episodes=[len(episodes) for episodes in by_source],
        request=request,
        source_fingerprints=[fingerprint_episodes(episodes) for episodes in by_source],
        start_fingerprint=_fingerprint_start(recipe),
        step_count=compute_step_count(recipe, [e for episodes in by_source for e in episodes]),
    )


def _fingerprint_start(recipe: Recipe) -> str | None:
    """Return None without `start_from`, or if it is gone: a run resumes without it."""
    if recipe.start_from:
        with suppress(FoldbotError, FileNotFoundError):
            directory = local_folder(recipe.start_from)
            if not is_pi05(directory):
                directory = resolve(str(directory))
            return fingerprint_file(directory / WEIGHTS_FILE)
    return None


def claim_directory(output_directory: Path, run: Run) -> Run:
    """Record `run`, or return the stored run that it resumes. Refuse to replace other work."""
    path = output_directory / RUN_FILE
    if stored := load_resumable_run(output_directory):
        if differences := _list_differences(stored, run):
            raise FoldbotError(
                f"{output_directory} holds another run ({'; '.join(differences)}). To resume it, "
                "restore its settings and data. To train anew, choose another --out"
            )
        # A version 1 run gains its fingerprints here.
        run = run.model_copy(
            update={
                "step_count": stored.step_count or run.step_count,
                "start_fingerprint": stored.start_fingerprint or run.start_fingerprint,
            }
        )
    else:
        previous = Run.load(path) if path.exists() else None
        is_same_run = previous is not None and not _list_differences(previous, run)
        if (output_directory / "checkpoint" / CARD_FILE).exists() and not is_same_run:
            raise FoldbotError(
                f"{output_directory} already holds a checkpoint: choose another --out"
            )
        if previous and previous.recipe.fine_tune and not is_same_run:
            # That run saved nothing, and its rehearsal may be of another checkpoint.
            shutil.rmtree(output_directory / REHEARSAL_DIRECTORY, ignore_errors=True)
    write_json(path, run.model_dump(mode="json"))
    return run


def _list_differences(stored: Run, current: Run) -> list[str]:
    """Inputs that have a fingerprint are compared by content, so they may move."""
    excluded: dict[str, Any] = {}
    differences = []
    if stored.source_fingerprints:
        excluded["sources"] = {"__all__": {"path", "mapping"}}
    if stored.start_fingerprint and current.start_fingerprint:
        excluded["start_from"] = True
        if stored.start_fingerprint != current.start_fingerprint:
            differences.append(f"the weights in {current.recipe.start_from} have changed")
    before, after = (
        _flatten({"recipe": run.recipe.model_dump(mode="json", exclude=excluded)})
        for run in (stored, current)
    )
    differences += [
        f"{key} was {before.get(key)}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    for index, source in enumerate(current.recipe.sources[: len(stored.episodes)]):
        if stored.episodes[index] != current.episodes[index]:
            differences.append(
                f"{source.path} had {stored.episodes[index]} episodes, "
                f"and now has {current.episodes[index]}"
            )
        elif (
            stored.source_fingerprints
            and stored.source_fingerprints[index] != current.source_fingerprints[index]
        ):
            differences.append(f"the episodes or labels in {source.path} have changed")
    return differences


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _select_keys(values: Any, template: Any) -> Any:
    """Return `values` without the keys that `template` lacks, at any depth."""
    if not (isinstance(values, dict) and isinstance(template, dict)):
        return values
    return {key: _select_keys(values[key], template[key]) for key in values if key in template}
