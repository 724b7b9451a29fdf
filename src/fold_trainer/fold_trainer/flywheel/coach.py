"""The trainer role: takes in what has arrived, trains one iteration, and publishes a version."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fold_core.episode import Episode, Strategy
from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_policy.card import CARD_FILE, Card
from fold_trainer.advice import can_be_advised
from fold_trainer.batches import Batches
from fold_trainer.corpus import Corpus
from fold_trainer.dataset import PROVENANCE_FILE, Provenance
from fold_trainer.flywheel.bandit import Bandit, Pull
from fold_trainer.flywheel.ledger import Batch, Ledger
from fold_trainer.flywheel.settings import Settings
from fold_trainer.flywheel.store import STATE_FILE, Store
from fold_trainer.recipe import Recipe, Source
from fold_trainer.recordings import open_episodes
from fold_trainer.samples import Samples
from fold_trainer.start import Start
from fold_trainer.stepper import Stepper
from fold_trainer.team import Team
from fold_trainer.weights import aged_share
from fold_trainer.workers import Crew

_log = logging.getLogger(__name__)


class Coach:
    """Every process of a team runs all of this, and the leader alone touches the store."""

    def __init__(
        self, store: Store, settings: Settings, folder: Path, team: Team, crew: Crew
    ) -> None:
        self._store, self._settings, self._folder = store, settings, folder
        self._team, self._crew = team, crew
        steps = settings.recipe.steps * settings.iterations
        self._recipe: Recipe = settings.recipe.model_copy(
            update={"steps": steps, "buckets": settings.mix}
        )
        self._corpora: dict[tuple[Path, str], Corpus] = {}  # by path and bucket
        self._unusable: set[Path] = set()
        self._stepper: Stepper | None = None
        self._holds: int | None = None  # the version that the stepper is at

    def iterate(self) -> bool:
        """False if nothing new has arrived."""
        team, store = self._team, self._store
        version, arrived = team.agree(self._look)
        before = Ledger.of(version)
        if not self._has_new_data(before, arrived):
            return False
        stepper = self._stepper_at(version, before)
        with team.accelerator.local_main_process_first():  # the others find its frames cached
            ledger, corpora, pulls = self._take_in(before, arrived["episodes"], arrived["bags"])
        if not self._has_new_data(before, arrived):  # every new bag was rejected
            return False
        recipe = self._recipe
        if (
            before.iteration == 0 and recipe.weighting.kind == "advantage"
        ):  # no value head has learned yet
            weighting = recipe.weighting.model_copy(update={"kind": "outcome"})
            recipe = recipe.model_copy(update={"weighting": weighting})
        samples = Samples(corpora, recipe, self._start.image_size)
        mix: Counter[str] = Counter()
        for corpus, part in zip(corpora, samples.mix, strict=True):
            is_advice = corpus.source.advised and not corpus.episodes[0].intervention.all()
            mix.update({"advice" if is_advice else corpus.episodes[0].notes.strategy.value: part})
        bandit = (
            before.bandit
            if before.bandit.arms == self._settings.arms
            else Bandit.fresh(self._settings.arms)
        )
        bandit = bandit.after(pulls, samples.rates.by_type)
        ledger = ledger.model_copy(
            update={"rates": samples.rates, "bandit": bandit, "mix": dict(mix)}
        )
        # The latest version has the tokenizer that the FAST embeddings were trained with.
        statistics, tokenizer = replace(self._start, folder=version).fitted(samples)
        batches = Batches(samples, recipe, self._start.units, statistics, tokenizer, team.device)
        last_step = ledger.iteration * self._settings.recipe.steps
        for _ in stepper.run(batches, last_step, self._folder / "tensorboard"):
            pass
        out, state = self._folder / "checkpoint", self._folder / STATE_FILE
        stepper.save(out, state, self._card(samples, ledger, version), batches)

        def publish() -> bool:
            ledger.write(out)
            return store.publish(ledger.version, out, state)

        self._holds = ledger.version if team.agree(publish) else None  # or there was a rollback
        return True

    def _has_new_data(self, ledger: Ledger, arrived: dict[str, dict[str, Path]]) -> bool:
        new_batches = arrived["episodes"].keys() - ledger.batches.keys()
        new_bags = set(self._list_usable_bags(arrived["bags"])) - set(ledger.bags)
        return bool(new_batches or new_bags)

    def _list_usable_bags(self, bags: dict[str, Path]) -> tuple[str, ...]:
        return tuple(name for name, path in bags.items() if path not in self._unusable)

    def _look(self) -> tuple[Path, dict[str, dict[str, Path]]]:
        """The latest version, and all that is new or still in use."""
        store = self._store
        ledger = Ledger.of(version := store.version(store.latest() or 0))
        spent = {name for name, batch in ledger.batches.items() if not self._share(batch, ledger)}
        return version, {
            "episodes": {
                n: store.fetch("episodes", n) for n in store.names("episodes") if n not in spent
            },
            "bags": {name: store.fetch("bags", name) for name in store.names("bags")},
        }

    def _share(self, batch: Batch, ledger: Ledger) -> float:
        """By the age of the policy that played it, however late it arrived."""
        age, settings = ledger.version - batch.version, self._settings
        if batch.strategy is Strategy.RESCUE:
            return 1
        return aged_share(1, age, settings.share_decay, settings.least_share)

    def _stepper_at(self, version: Path, ledger: Ledger) -> Stepper:
        if self._stepper is None:
            self._start = Start.of_checkpoint(version)
            architecture = self._start.network.architecture
            self._recipe = self._recipe.model_copy(update={"architecture": architecture})
            self._stepper = Stepper(self._start.network, self._recipe, self._team)
        if self._holds != ledger.version:
            learner = self._stepper.learner
            if state := self._team.agree(lambda: self._store.state(ledger.version)):
                learner.restore(state)
            else:
                learner.take_weights(Start.of_checkpoint(version).network.state_dict())
            learner.step = ledger.iteration * self._settings.recipe.steps
        return self._stepper

    def _take_in(
        self, before: Ledger, batches: dict[str, Path], bags: dict[str, Path]
    ) -> tuple[Ledger, list[Corpus], list[Pull]]:
        records, pulls = dict(before.batches), list[Pull]()
        sources = self._settings.recipe.sources
        corpora = [self._corpus(each, "demonstrations") for each in sources]
        for name, path in batches.items():
            made = Provenance.load(path / PROVENANCE_FILE).recipe
            lessons = self._corpora_of_batch(path, Strategy(made["strategy"]))
            if name not in records:
                episodes = lessons[0].episodes
                records[name] = Batch.parse(made | {"tallies": _tallies(episodes)}, path)
                pulls += [
                    Pull(each.garment_type, each.notes.knobs, bool(each.outcome.success))
                    for each in episodes
                    if each.notes.knobs and each.notes.strategy in (Strategy.FULL, Strategy.RANDOM)
                ]
            if share := self._share(records[name], before):
                for corpus in lessons:
                    corpus.source = corpus.source.model_copy(update={"share": share})
                corpora += lessons
        for path in [each for each in bags.values() if each not in self._unusable]:
            try:
                corpora.append(self._corpus(Source(path=path), "corrections"))
            except FoldbotError as error:  # one station's bad bag must not stop the training
                _log.warning(f"Leaving a bag out: {error}")
                self._unusable.add(path)
        self._corpora = {(each.source.path, each.source.bucket): each for each in corpora}
        changes = {
            "version": before.version + 1,
            "iteration": before.iteration + 1,
            "rolled_back_to": None,
            "settings": self._settings,
            "batches": records,
            "bags": self._list_usable_bags(bags),
        }
        return before.model_copy(update=changes), corpora, pulls * self._settings.explore

    def _corpora_of_batch(self, path: Path, strategy: Strategy) -> list[Corpus]:
        """A policy's own episode can teach twice: by how it went, and by the teacher's advice."""
        advice, is_rescue = self._settings.advice, strategy is Strategy.RESCUE
        own = [] if is_rescue else [self._corpus(Source(path=path), "rollouts")]
        if advice or is_rescue:
            opened = own[0].episodes if own else ()
            return [*own, self._corpus(Source(path=path), "corrections", opened)]
        return own

    def _corpus(self, source: Source, bucket: str, opened: Sequence[Episode] = ()) -> Corpus:
        if (source.path, bucket) not in self._corpora:
            assert self._start.card
            episodes = opened or open_episodes(source.path, source.mapping, self._crew.size)
            takes_advice = self._settings.advice and bucket != "rollouts"
            advised = source.advised or (takes_advice and all(map(can_be_advised, episodes)))
            self._corpora[source.path, bucket] = Corpus(
                source.model_copy(update={"bucket": bucket, "advised": advised}),
                episodes,
                self._recipe,
                self._start.image_size,
                self._start.card.rate_hz,
                self._crew,
            )
        return self._corpora[source.path, bucket]

    def _card(self, samples: Samples, ledger: Ledger, version: Path) -> Card:
        last = Card.load(version / CARD_FILE)
        knobs = last.knobs
        if self._settings.explore:
            knobs = {
                each: ledger.bandit.settled(each, ledger.first_knobs[each])
                for each in GARMENT_TYPES
            }
        return self._start.card_after(samples, self._recipe, last.rate_hz).model_copy(
            update={"knobs": knobs}
        )


def _tallies(episodes: Sequence[Episode]) -> dict[str, tuple[int, int]]:
    attempts = Counter(each.garment_type for each in episodes)
    folded = Counter(each.garment_type for each in episodes if each.outcome.success)
    return {garment_type: (folded[garment_type], count) for garment_type, count in attempts.items()}
