"""The command that times foldbot beside its peers."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from fold_bringup.cli.options import Device, Out

app = Typer()


@app.command()
def bench(
    name: Annotated[
        Literal["inference", "loader", "train", "lora", "rollout", "control", "convert"],
        Argument(help="What to time."),
    ],
    out: Out = Path("out/bench"),
    preset: Annotated[
        Literal["small", "medium", "base", "full"] | None,
        Option(help="The network's size.", show_default="full for inference and lora, else small"),
    ] = None,
    device: Device = "auto",
    size: Annotated[int, Option(min=1, max=100, help="Multiplies the amount of work.")] = 1,
    only: Annotated[
        Literal["ours", "peer"] | None, Option(help="Time one side, and keep the other from OUT.")
    ] = None,
) -> None:
    """Time something beside its peer, and write OUT/result.json."""
    from fold_bringup.bench.trial import run
    from fold_bringup.installed import need_ros

    if name == "control":
        need_ros()
    chosen = preset or ("full" if name in ("inference", "lora") else "small")
    result = run(name, [only] if only else ["ours", "peer"], out, chosen, device, size)
    print(json.dumps(result, indent=2))
