"""`foldbot train`: one training run, which a kill does not set back far."""

from contextlib import closing, nullcontext
from pathlib import Path

from fold_core.files import sole_writer
from fold_policy.sources import resolve
from fold_trainer import runs
from fold_trainer.batches import Batches
from fold_trainer.corpus import Corpus
from fold_trainer.fine_tuning import collect_rehearsal, plan_fine_tuning
from fold_trainer.recipe import Recipe
from fold_trainer.recordings import open_episodes
from fold_trainer.samples import Samples
from fold_trainer.start import Start
from fold_trainer.stepper import Stepper
from fold_trainer.team import Team
from fold_trainer.workers import Crew


def train(
    recipe: Recipe, out: Path, device: str, workers: int, request: runs.RunRequest | None = None
) -> None:
    """Train, or go on training, in `out`. The checkpoint is `out/checkpoint`."""
    team, state, folder = Team(device), out / runs.STATE_FILE, out / "checkpoint"
    by_source = [open_episodes(each.path, each.mapping, workers) for each in recipe.sources]
    with sole_writer(out) if team.leads else nullcontext():
        run = team.agree(
            lambda: runs.claim_directory(out, runs.describe_run(recipe, by_source, request))
        )
        recipe = recipe.model_copy(update={"steps": run.step_count})
        if settings := recipe.fine_tune:
            rehearsal_directory = out / runs.REHEARSAL_DIRECTORY
            if settings.rehearsal_episodes and not state.exists():
                start_directory = resolve(recipe.start_from)
                team.agree(
                    lambda: collect_rehearsal(
                        start_directory, settings, rehearsal_directory, device, workers
                    )
                )
            recipe, by_source = plan_fine_tuning(recipe, by_source, rehearsal_directory)
        # The others find the leader's frames cached.
        with team.accelerator.local_main_process_first(), closing(Crew(workers)) as crew:
            start = Start.of_checkpoint(folder) if state.exists() else Start.of_recipe(recipe)
            recipe = recipe.model_copy(update={"architecture": start.network.architecture})
            rate_hz = start.card.rate_hz if start.card else by_source[0][0].rate_hz
            corpora = [
                Corpus(source, episodes, recipe, start.image_size, rate_hz, crew)
                for source, episodes in zip(recipe.sources, by_source, strict=True)
            ]
        samples = Samples(corpora, recipe, start.image_size)
        card = start.card_after(samples, recipe, rate_hz)
        batches = Batches(samples, recipe, card.units, *start.fitted(samples), team.device)
        stepper = Stepper(start.network, recipe, team)
        if state.exists():
            stepper.learner.restore(state)
        for step in stepper.run(batches, recipe.steps, out / "tensorboard"):
            if step % recipe.save_every == 0 or step == recipe.steps:
                stepper.save(folder, state, card, batches)
