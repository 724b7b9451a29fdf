"""Commands for setting up a rig."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from fold_bringup.cli.options import Checkpoint, Device, Out

app = Typer()

RigFile = Annotated[Path | None, Option("--rig", show_default="~/.config/foldbot/rig.yaml")]


@app.command()
def doctor(
    rig: RigFile = None,
    write_rig: Annotated[bool, Option(help="Write a first rig file from what is found.")] = False,
    checkpoint: Checkpoint = None,
    device: Device = "auto",
) -> None:
    """Find ports and cameras and check a rig, moving nothing. Exits 1 if a check fails."""
    from fold_hw_so101.discovery import Attached
    from fold_hw_so101.rig import default_path

    print(attached := Attached.find(), flush=True)
    if write_rig:
        attached.write_rig(path := (rig or default_path()).expanduser())
        print(f"Wrote {path}. Fill in what is in capitals, check left and right, and run doctor.")
        return
    from fold_bringup.doctor import Doctor

    examiner = Doctor()
    for line in examiner.examine(rig, checkpoint, device):
        print(line, flush=True)
    raise Exit(1 if examiner.failures else 0)


@app.command()
def align(
    dataset: Annotated[Path, Argument(help="A LeRobot dataset's folder.")],
    rig: RigFile = None,
    frame: Annotated[
        int | None, Option(help="The first one to show.", show_default="random")
    ] = None,
    units: Annotated[
        Literal["radians", "degrees", "normalised"] | None,
        Option(help="Of its joints, if it is not ours. normalised: -100 to 100, on this very rig."),
    ] = None,
    simulator: Annotated[bool, Option(help="Overlay the simulator instead; needs no rig.")] = False,
    seconds: Annotated[float | None, Option(min=0, help="Quit by itself after so long.")] = None,
    out: Out = Path("out/align"),
) -> None:
    """Move the arms to a dataset frame's pose, overlay the cameras on it, and measure each."""
    import random

    from fold_bringup import align
    from fold_hw_so101.rig import Rig
    from fold_trainer.reference_frames import ReferenceFrame, ReferenceFrames

    frames, picture = ReferenceFrames(dataset, units), out / "overlay.png"
    asked_for = [] if frame is None else [frame]

    def next_frame() -> ReferenceFrame:
        index = asked_for.pop() if asked_for else random.randrange(len(frames))
        print(f"Frame {index}")
        return frames[index]

    if simulator:
        findings = align.against_simulator(next_frame(), picture)
    else:
        findings = align.against_rig(next_frame, Rig.find(rig), picture, seconds)
    print(*findings, f"Wrote {picture}", sep="\n")


@app.command()
def emulate(out: Out = Path("out/emulator")) -> None:
    """Run an emulated rig until Ctrl-C, to rehearse doctor and align on OUT/rig.yaml."""
    from fold_bringup.installed import need_ros

    need_ros()
    from ament_index_python import get_package_prefix

    from fold_bringup.isolation import lock_node_names
    from fold_bringup.middleware import ros_environment

    lock_node_names(["/emulator"], keep_on_exec=True)
    os.environ.update(ros_environment("loopback"))
    program = f"{get_package_prefix('fold_bringup')}/lib/fold_bringup/emulator"
    parameter = f"folder:={json.dumps(str(out.resolve()))}"
    os.execv(sys.executable, [sys.executable, program, "--ros-args", "-p", parameter])
