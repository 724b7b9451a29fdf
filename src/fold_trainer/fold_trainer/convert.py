"""`foldbot convert`: bags to a LeRobot dataset, or back. Run again, it applies what has changed."""

import functools
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from fold_core.episode import Episode, Notes
from fold_core.errors import FoldbotError
from fold_core.files import sole_writer
from fold_core.fingerprint import fingerprint_episode
from fold_core.name_map import NameMap
from fold_dagger.bag_episodes import read_episode, write_episode
from fold_dagger.bag_storage import read_labels
from fold_dagger.shelf import DISCARDED
from fold_trainer.conversion_plan import (
    CONTENT_LABEL,
    ORIGIN_LABEL,
    ConversionPlan,
    SourceBag,
    list_source_bags,
    plan_conversion,
)
from fold_trainer.dataset import (
    INFO_FILE,
    PROVENANCE_FILE,
    Dataset,
    Provenance,
    is_dataset,
)
from fold_trainer.dataset_writer import DatasetWriter, finish_rebuild
from fold_trainer.episode_encoder import EncodedEpisode, Encoder
from fold_trainer.recordings import report_gaps
from fold_trainer.workers import in_order, progress_bar

_SCRATCH_DIRECTORY = ".encoding.draft"


def convert(source: Path, target: Path, names: NameMap, workers: int) -> str:
    """Return a summary of what was done."""
    if target.resolve() == source.resolve():
        raise FoldbotError("convert never changes its source: name another directory to write to")
    if is_dataset(source):
        return _convert_to_bags(Dataset(source, names), target, workers)
    return _convert_to_dataset(source, target, names, workers)


def _encode_bag(names: NameMap, scratch_directory: Path, bag: SourceBag) -> EncodedEpisode:
    """The videos go to files, so that memory does not grow with the bag's length."""
    notes = Notes.parse({"film_every": read_labels(bag.path).get("film_every", 1)}, bag.path)
    directory = Path(tempfile.mkdtemp(dir=scratch_directory))
    with closing(Encoder(notes.film_every, directory)) as encoder:
        episode = read_episode(bag.path, names, encoder.add)
    return encoder.get_result(episode)


def _add_labels(episode: Episode, labels: dict[str, str]) -> Episode:
    notes = episode.notes.model_copy(update={"labels": episode.notes.labels | labels})
    return replace(episode, notes=notes)


@contextmanager
def _make_scratch_directory(target: Path) -> Iterator[Path]:
    directory = target / _SCRATCH_DIRECTORY
    shutil.rmtree(directory, ignore_errors=True)  # from a run that was killed
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory)


def _convert_to_dataset(source: Path, target: Path, names: NameMap, workers: int) -> str:
    recipe = {"source": str(source.resolve()), "mapping": names.model_dump(mode="json")}
    names = names.for_source(source)
    bags = list_source_bags(source, names)
    with sole_writer(target):
        finish_rebuild(target)
        has_episodes = (target / PROVENANCE_FILE).is_file() and (target / INFO_FILE).is_file()
        episodes = list(Dataset(target, use_mapping_file=False)) if has_episodes else []
        contents = {episode.notes.labels.get(CONTENT_LABEL) for episode in episodes}
        if any(bag.content_fingerprint in contents for bag in bags):
            _follow_moved_source(target, recipe["source"])
        writer = DatasetWriter(target, recipe)
        plan = plan_conversion(source, bags, episodes, names)
        pending = [entry.bag for entry in plan.entries if entry.is_outdated and entry.bag]
        pending += plan.new_bags
        with (
            _make_scratch_directory(target) as scratch_directory,
            closing(
                in_order(functools.partial(_encode_bag, names, scratch_directory), pending, workers)
            ) as results,
            progress_bar("Converting", len(pending)) as advance,
        ):

            def append_next(destination: DatasetWriter, bag: SourceBag) -> None:
                encoded = next(results)
                report_gaps(encoded.episode)
                labelled = _add_labels(encoded.episode, bag.labels)
                destination.append(replace(encoded, episode=labelled))
                for mp4 in encoded.mp4s:
                    if isinstance(mp4, Path):
                        mp4.unlink()
                advance()

            if plan.changes_episodes:
                with writer.rebuild() as draft:
                    for entry in plan.entries:
                        if entry.bag and entry.is_outdated:
                            append_next(draft, entry.bag)
                        else:
                            labels = entry.bag.labels if entry.bag else {}
                            episode = _add_labels(episodes[entry.index], labels)
                            draft.append(writer.reuse_videos(entry.index, episode))
            for bag in plan.new_bags:
                append_next(writer, bag)
        writer.write_stats()
    changes = _describe_plan(plan)
    return f"Converted {len(pending)} bags. {changes}{target} holds {len(writer)} episodes"


def _follow_moved_source(target: Path, source: object) -> None:
    provenance = Provenance.load(target / PROVENANCE_FILE)
    if provenance.recipe.get("source") != source:
        provenance.updated({"recipe": {"source": source}}, target).save(target)


def _describe_plan(plan: ConversionPlan) -> str:
    counts = {
        "Replaced {} episodes whose bags or labels changed. ": sum(
            entry.is_outdated for entry in plan.entries
        ),
        "Removed {} episodes whose bags were discarded or superseded. ": plan.removed_count,
        "Kept {} episodes whose bags are gone. ": sum(not entry.bag for entry in plan.entries),
    }
    return "".join(text.format(count) for text, count in counts.items() if count)


def _write_bag(job: tuple[Episode, Path]) -> None:
    episode, bag = job
    draft_directory = bag.with_name(f".{bag.name}.draft")
    shutil.rmtree(draft_directory, ignore_errors=True)  # from a run that was killed
    write_episode(episode, draft_directory / bag.name)
    if bag.exists():
        _discard_outdated_bag(bag)
    (draft_directory / bag.name).rename(bag)
    draft_directory.rmdir()


def _discard_outdated_bag(bag: Path) -> None:
    """It is not deleted: it may be the last copy of an episode that the dataset no longer has."""
    paths = (bag.parent / DISCARDED / f"{bag.name}_outdated_{n}" for n in itertools.count(1))
    path = next(path for path in paths if not path.exists())
    path.parent.mkdir(exist_ok=True)
    bag.rename(path)


def _is_bag_current(bag: Path, episode: Episode) -> bool:
    if (fingerprint := read_labels(bag).get(CONTENT_LABEL)) is not None:
        return fingerprint == episode.notes.labels[CONTENT_LABEL]
    stored = read_episode(bag, NameMap())  # written before bags recorded their source's content
    is_same_motion = np.array_equal(stored.actions_rad, episode.actions_rad)
    return is_same_motion and stored.outcome.success == episode.outcome.success


def _convert_to_bags(dataset: Dataset, target: Path, workers: int) -> str:
    origin = str(dataset.root.resolve())
    episodes = {
        target / f"episode_{index:06d}": _add_labels(
            episode, {ORIGIN_LABEL: origin, CONTENT_LABEL: fingerprint_episode(episode)}
        )
        for index, episode in enumerate(dataset)
    }
    with sole_writer(target):
        stored_labels = {bag: read_labels(bag) for bag in sorted(target.glob("episode_*"))}
        contents = {episode.notes.labels[CONTENT_LABEL] for episode in episodes.values()}
        origins = {origin} | {  # where this dataset was before it moved
            labels[ORIGIN_LABEL]
            for labels in stored_labels.values()
            if labels.get(CONTENT_LABEL) in contents
        }
        own_bags = {
            bag
            for bag, labels in stored_labels.items()
            if labels.get(ORIGIN_LABEL) in origins and bag.name.removeprefix("episode_").isdigit()
        }
        if foreign_bags := (stored_labels.keys() - own_bags) & episodes.keys():
            raise FoldbotError(
                f"{min(foreign_bags)} holds something else: choose another directory"
            )
        jobs = [
            (episode, bag)
            for bag, episode in episodes.items()
            if bag not in own_bags or not _is_bag_current(bag, episode)
        ]
        surplus_bags = own_bags - episodes.keys()
        with progress_bar("Converting", len(jobs)) as advance:
            for _ in in_order(_write_bag, jobs, workers):
                advance()
        for bag in surplus_bags:
            _discard_outdated_bag(bag)
    outdated_count = len(surplus_bags) + sum(bag in own_bags for _, bag in jobs)
    moved = f"Moved {outdated_count} outdated bags to {DISCARDED}/. " if outdated_count else ""
    return (
        f"Converted {len(jobs)} episodes. {moved}{target} holds {len(dataset)} bags of this dataset"
    )
