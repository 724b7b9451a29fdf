"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

_TEST_SEEDS = "1000000, the first seed kept for scoring"
Checkpoint = Annotated[
    str | None,
    Option(help="A folder (ours, Orbax or LeRobot) or a Hub id.", show_default="shipped"),
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change a knob or switch of the checkpoint."),
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the network runs.")]
Garment = Annotated[
    Literal["top_long", "top_short", "pant_long", "pant_short"] | None,
    Option(help="Only this type.", case_sensitive=False, show_default="all in turn"),
]
Split = Annotated[Literal["seen", "unseen"], Option(help="Which garments.")]
Episodes = Annotated[int, Option(min=1, help="How many, spread evenly over the types.")]
TestSeed = Annotated[
    int | None, Option(min=0, help="Of the first episode.", show_default=_TEST_SEEDS)
]
Workers = Annotated[int | None, Option(min=1, help="Processes to use.", show_default="one a core")]
Out = Annotated[Path, Option(help="The folder to write to.", file_okay=False)]
Level = Annotated[Literal["standard", "hard", "wild"], Option(help="The benchmark's level.")]
DelayMs = Annotated[
    float, Option(min=0, help="Each plan arrives so much later, in simulated milliseconds.")
]
CameraKnock = Annotated[float, Option(help="Move each camera, in cm and degrees.")]
Robot = Annotated[Literal["mujoco", "isaac"], Option(help="The simulator.")]
SelfCheck = Annotated[bool, Option(help="For Isaac: first see that cloth falls and can be lifted.")]
Home = Annotated[
    Literal["auto", "foldbot", "challenge"],
    Option(help="Whose pose the arms start in; auto is the simulator's own."),
]
Mapping = Annotated[
    Path | None, Option(help="A YAML file of the topic, joint and camera names in others' data.")
]
Preset = Annotated[
    Literal["small", "medium", "base", "full"] | None,
    Option(help="Size and recipe.", show_default="small, or a larger checkpoint's"),
]
Processes = Annotated[
    int | None,
    Option(min=1, help="Train in so many, one for each GPU.", show_default="the recipe's"),
]
GarmentOfData = Annotated[
    Literal["top_long", "top_short", "pant_long", "pant_short"] | None,
    Option("--garment", help="The type in episodes that do not say.", case_sensitive=False),
]
