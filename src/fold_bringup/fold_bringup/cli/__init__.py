"""The `foldbot` command. Each subcommand imports what it needs, so that `--help` is quick."""

import logging
import sys
from typing import Annotated

import typer

from fold_bringup import __version__
from fold_bringup.cli import bench, data, learning, policy, rig, shell
from fold_core.errors import FoldbotError

app = typer.Typer(
    help="Two SO-101 arms fold clothes with a learned policy.",
    epilog="In a clone, ./foldbot also has: test [PYTEST ARGS].",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (policy, learning, data, rig, bench, shell):
    app.add_typer(commands.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"foldbot {__version__}")
        raise typer.Exit


@app.callback()
def _add_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("fold_policy", "fold_trainer"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app(prog_name="foldbot")
    except (FoldbotError, OSError) as error:
        sys.exit(f"foldbot: {error}")
