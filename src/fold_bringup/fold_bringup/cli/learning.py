"""Commands that train a policy."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from fold_bringup.cli.data import name_map
from fold_bringup.cli.options import (
    Checkpoint,
    Device,
    GarmentOfData,
    Mapping,
    Out,
    Preset,
    Processes,
    Workers,
)
from fold_core.errors import FoldbotError

app = Typer()


def _sources(
    paths: list[Path], mapping: Path | None = None, garment: str | None = None
) -> list[dict[str, Any]]:
    names = name_map(mapping, garment).model_dump(mode="json")
    return [{"path": path.resolve(), "mapping": names} for path in paths]


@app.command()
def train(
    sources: Annotated[
        list[Path] | None,
        Argument(help="Datasets, bags or folders of bags.", show_default="data/demos"),
    ] = None,
    out: Out = Path("runs/policy"),
    preset: Preset = None,
    config: Annotated[Path | None, Option(help="A YAML file of changes to the recipe.")] = None,
    steps: Annotated[int | None, Option(min=1, show_default="the recipe's")] = None,
    checkpoint: Annotated[str | None, Option(help="Start from this, or from pi0.5.")] = None,
    seed: Annotated[int | None, Option(min=0, show_default="the recipe's")] = None,
    mapping: Mapping = None,
    garment: GarmentOfData = None,
    device: Device = "auto",
    processes: Processes = None,
    workers: Workers = None,
) -> None:
    """Train a policy on datasets and bags. Run it again to resume."""
    from fold_core.config import read_yaml
    from fold_trainer.recipe import RECIPES
    from fold_trainer.runs import RunRequest, resolve_recipe
    from fold_trainer.workers import available_cores

    changes = read_yaml(config) if config else {}
    configured_sources = RECIPES[preset or "small"].updated(changes, config).sources
    options = {"steps": steps, "start_from": checkpoint, "seed": seed}
    changes = {key: value for key, value in changes.items() if key != "sources"}
    changes |= {key: value for key, value in options.items() if value is not None}
    request = RunRequest(preset=preset, changes=changes)
    paths = sources or ([] if configured_sources else [Path("data/demos")])
    all_sources = [*configured_sources, *_sources(paths, mapping, garment)]
    recipe = resolve_recipe(request, out, device).updated({"sources": all_sources}, "options")
    # After the settings are checked: torch takes seconds.
    from fold_trainer.team import in_processes, usual_processes
    from fold_trainer.train import train

    in_processes(
        processes or usual_processes(recipe, device),
        device,
        functools.partial(train, recipe, out, device, workers or available_cores(), request),
    )
    print(f"Wrote {out / 'checkpoint'}. Curves: tensorboard --logdir {out / 'tensorboard'}")


@app.command()
def distill(
    out: Out = Path("runs/distill"),
    checkpoint: Checkpoint = None,
    config: Annotated[Path | None, Option(help="A YAML file of changes to the settings.")] = None,
    minutes: Annotated[float | None, Option(help="Of training.", show_default="10")] = None,
    device: Device = "auto",
    workers: Workers = None,
) -> None:
    """Fine-tune a policy on the teacher's advice, at every level and delay. Meant for a GPU."""
    from fold_core.config import read_yaml
    from fold_policy.sources import resolve
    from fold_trainer.distill.settings import Settings
    from fold_trainer.workers import available_cores

    settings = Settings().updated(read_yaml(config) if config else {}, config)
    if minutes is not None:
        settings = settings.updated({"minutes": minutes}, "options")
    from fold_trainer.distill.run import distill

    distill(resolve(checkpoint), settings, out, device, workers or available_cores())
    print(f"Wrote {out / 'checkpoint'}")


StoreName = Annotated[str, Argument(help="A flywheel's store: a folder, or hf://owner/name.")]
_FLYWHEEL = Path("runs/flywheel")


@app.command()
def flywheel(
    sources: Annotated[
        list[Path] | None, Argument(help="Demonstrations to keep training on.")
    ] = None,
    out: Annotated[Path, Option(help="This machine's own folder.", file_okay=False)] = _FLYWHEEL,
    store: Annotated[
        str | None, Option(help="A folder, or hf://owner/name.", show_default="OUT/store")
    ] = None,
    role: Annotated[
        Literal["all", "trainer", "worker", "station"], Option(help="What to run here.")
    ] = "all",
    checkpoint: Checkpoint = None,
    preset: Preset = None,
    config: Annotated[Path | None, Option(help="A YAML file of changes to the settings.")] = None,
    level: Annotated[
        Literal["standard", "hard", "wild"] | None, Option(show_default="standard")
    ] = None,
    camera_knock: Annotated[
        float | None, Option(help="Move each camera, in cm and degrees.", show_default="0")
    ] = None,
    delay_ms: Annotated[
        float | None, Option(help="Delay each plan, in simulated time.", show_default="0")
    ] = None,
    robot: Annotated[Literal["mujoco", "isaac"] | None, Option(show_default="mujoco")] = None,
    iterations: Annotated[int | None, Option(min=1, show_default="the preset's")] = None,
    bags: Annotated[Path, Option(help="For a station: its folder of bags.")] = Path("bags"),
    ray: Annotated[
        str | None, Option(help="A Ray cluster's address.", show_default="local")
    ] = None,
    device: Device = "auto",
    processes: Processes = None,
    workers: Workers = None,
) -> None:
    """Let a policy improve itself: play, train, and again. Run it again to resume."""
    from fold_core.config import read_yaml
    from fold_policy.sources import resolve
    from fold_trainer.flywheel import roles, settings, versions
    from fold_trainer.recipe import preset_for
    from fold_trainer.workers import available_cores

    site = roles.Site(store or str(out / "store"), out, device, workers or available_cores(), ray)
    if role in ("worker", "station"):
        trainer_options = checkpoint, config, level, robot, iterations, camera_knock, delay_ms
        if sources or any(option is not None for option in trainer_options):
            raise FoldbotError(
                f"a {role} takes its policy and settings from the store: give those to the trainer"
            )
        roles.run_worker(site) if role == "worker" else roles.run_station(site, bags)
        return
    shared = site.open_store()
    is_new = shared.latest() is None
    changes = read_yaml(config) if config else {}
    if is_new:
        from fold_trainer.gpu_memory import choose_memory_settings

        preset_name = preset or preset_for(checkpoint)
        chosen = settings.PRESETS[preset_name]
        chosen.updated(changes, config)  # refuses a malformed file before its keys are read
        memory_settings = choose_memory_settings(preset_name, device, changes.get("recipe", {}))
        chosen = chosen.updated({"recipe": memory_settings}, preset_name)
    else:
        chosen = versions.latest_ledger(shared).settings
    chosen = chosen.override(changes, config)
    options = {
        "level": level,
        "camera_knock": camera_knock,
        "delay_ms": delay_ms,
        "backend": robot and {"robot": robot},
        "iterations": iterations,
        "recipe": {"sources": _sources(sources)} if sources else None,
    }
    chosen = chosen.override({k: v for k, v in options.items() if v is not None}, "options")
    if missing := [each.path for each in chosen.recipe.sources if not each.path.exists()]:
        raise FoldbotError(f"{missing[0]} does not exist")
    if (role == "all" and not ray) or chosen.level != "standard":  # otherwise it plays elsewhere
        chosen.backend.check(chosen.level)
    if is_new:
        versions.begin(shared, resolve(checkpoint), chosen)
    else:
        print(f"Resuming {shared} from its version {shared.latest()}", flush=True)
    from fold_trainer.team import in_processes, usual_processes

    in_processes(
        processes or usual_processes(chosen.recipe, device),
        device,
        functools.partial(roles.run_trainer, site, chosen, plays_too=role == "all"),
    )
    report(site.store, out)
    print(f"The latest policy is {shared.version(shared.latest() or 0)}")


@app.command()
def rollback(
    store: StoreName,
    version: Annotated[int, Argument(min=0, help="The version to go back to.")],
    out: Annotated[Path, Option(help="For a Hub store's downloads.", file_okay=False)] = _FLYWHEEL,
) -> None:
    """Go on from an earlier version's weights, with all the data collected since."""
    from fold_trainer.flywheel import roles, versions

    number = versions.roll_back(roles.Site(store, out).open_store(), version)
    print(f"Published the weights of version {version} as version {number}")


@app.command()
def report(store: StoreName, out: Out = _FLYWHEEL) -> None:
    """Write OUT/report.html: a flywheel's success, value head, bandit, data and failures."""
    from fold_trainer.flywheel.report import write_report
    from fold_trainer.flywheel.roles import Site

    write_report(Site(store, out).open_store(), out / "report.html")
    print(f"Wrote {out / 'report.html'}")
