"""Commands for bags and datasets. None of them needs ROS."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fold_bringup.cli.options import GarmentOfData, Mapping, Workers
from fold_core.errors import FoldbotError

if TYPE_CHECKING:
    from fold_core.name_map import NameMap

app = Typer()


def name_map(mapping: Path | None, garment: str | None = None) -> "NameMap":
    from fold_core.name_map import NameMap

    names = NameMap.load(mapping) if mapping else NameMap()
    return names.updated({"garment_type": garment}, "--garment") if garment else names


@app.command()
def convert(
    source: Annotated[Path, Argument(help="A bag, a folder of bags, or a LeRobot dataset.")],
    target: Annotated[Path, Argument(help="The dataset, or folder of bags, to write.")],
    mapping: Mapping = None,
    garment: GarmentOfData = None,
    workers: Workers = None,
) -> None:
    """Turn bags into a LeRobot v3 dataset, or back. Run it again to resume or add new bags."""
    from fold_trainer.convert import convert
    from fold_trainer.workers import available_cores

    print(convert(source, target, name_map(mapping, garment), workers or available_cores()))


@app.command()
def recover(bag: Annotated[Path, Argument(help="A bag's folder, or one MCAP file.")]) -> None:
    """Write a repaired, indexed copy beside a damaged bag, and say what was lost."""
    from fold_dagger.recovery import recover

    print(recover(bag))


@app.command()
def inspect(
    path: Annotated[Path, Argument(help="A bag, a folder of bags, a dataset or a checkpoint.")],
    mapping: Mapping = None,
    video: Annotated[
        Path | None, Option(help="Film an episode, with its reward, value and advantage.")
    ] = None,
    episode: Annotated[int, Option(min=0, help="Which one to film.")] = 0,
    workers: Workers = None,
) -> None:
    """Summarise a bag, a dataset or a checkpoint."""
    from fold_trainer.summaries import describe
    from fold_trainer.workers import available_cores

    names, workers = name_map(mapping), workers or available_cores()
    for name, value in describe(path, names, workers):
        # What a file says about itself must not be able to steer the terminal.
        print("".join(c if c.isprintable() else "?" for c in f"{name:<31} {value}"))
    if video:
        from fold_trainer.debug_video import learning_curves
        from fold_trainer.overlay import film
        from fold_trainer.recordings import open_episodes

        if episode >= len(episodes := open_episodes(path, names, workers)):
            raise FoldbotError(f"there is no episode {episode}: {path} has {len(episodes)}")
        film(episodes[episode], learning_curves(episodes)[episode], video)
        print(f"Wrote {video}")
