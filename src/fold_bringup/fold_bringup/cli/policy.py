"""Commands that run, score and share a policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, Typer

from fold_bringup.cli.options import (
    CameraKnock,
    Checkpoint,
    DelayMs,
    Device,
    Episodes,
    Garment,
    Home,
    Level,
    Out,
    Robot,
    SelfCheck,
    Set,
    Split,
    TestSeed,
    Workers,
)
from fold_core.errors import FoldbotError

if TYPE_CHECKING:
    from fold_trainer.player import Match

app = Typer()


@app.command()
def demo(
    garment: Garment = None,
    seed: TestSeed = None,
    out: Out = Path("out/demo"),
    checkpoint: Checkpoint = None,
    overrides: Set = None,
    device: Device = "auto",
    episodes: Episodes = 1,
    lockstep: Annotated[bool, Option(help="Make the simulator wait for the policy.")] = False,
) -> None:
    """Launch the ROS 2 graph and fold a garment; leave a bag, a video and result.json."""
    from fold_bringup.demo import run_demo
    from fold_bringup.installed import need_ros

    need_ros()
    arguments = {
        "garment": garment,
        "seed": seed,
        "checkpoint": checkpoint,
        "set": " ".join(override.replace(" ", "") for override in overrides or ()),
        "device": device,
        "episodes": episodes,
        "lockstep": lockstep,
    }
    result = run_demo(arguments, out)
    _print_scores(result)
    print(f"Wrote {out / 'result.json'}, {out / 'episode.mp4'} and {result['episodes'][-1]['bag']}")


@app.command("eval")
def evaluate(
    checkpoint: Checkpoint = None,
    episodes: Episodes = 40,
    split: Split = "seen",
    level: Level = "standard",
    seed: TestSeed = None,
    out: Out = Path("out/eval"),
    garment: Garment = None,
    overrides: Set = None,
    teacher: Annotated[bool, Option(help="Score the scripted teacher instead.")] = False,
    image_size: Annotated[str, Option(metavar="WIDTHxHEIGHT", help="Of the cameras.")] = "auto",
    camera_knock: CameraKnock = 0,
    delay_ms: DelayMs = 0,
    wild_parts: Annotated[
        list[str] | None,
        Option("--wild-part", help="At `wild`, add only this to `hard`.", show_default="all"),
    ] = None,
    robot: Robot = "mujoco",
    protocol: Annotated[
        Literal["foldbot", "official"], Option(help="For Isaac, `official` is the leaderboard's.")
    ] = "foldbot",
    home: Home = "auto",
    self_check: SelfCheck = True,
    device: Device = "auto",
    workers: Workers = None,
) -> None:
    """Score a policy in a simulator, without ROS."""
    from fold_core.files import write_json
    from fold_core.results import FIRST_TEST_SEED, summarise
    from fold_trainer.evaluate import evaluate

    if teacher and checkpoint:
        raise FoldbotError("give --teacher or --checkpoint, not both")
    if protocol == "official" and (camera_knock or home == "foldbot" or split != "seen"):
        raise FoldbotError("the official protocol fixes the cameras, the home and the garments")
    settings: dict[str, Any] = {"split": split, "garment_type": garment}
    settings["scenery"] = {
        "level": level,
        "camera_knock": camera_knock,
        "home": home,
        "split": split,
        "delay_ms": delay_ms,
        "wild_parts": wild_parts or [],
    }
    settings["backend"] = {
        "robot": robot,
        "image_size": image_size,
        "protocol": protocol,
        "self_check": self_check,
    }
    match = _match(not teacher, checkpoint, overrides, device, settings)
    first = FIRST_TEST_SEED if seed is None else seed
    out.mkdir(parents=True, exist_ok=True)
    entries = evaluate(match, range(first, first + episodes), workers or match.workers_that_fit())
    result = summarise(entries)
    played = {
        "checkpoint": "teacher" if teacher else checkpoint or "shipped",
        "set": overrides or [],
    }
    world = settings["scenery"] | {"split": "all" if protocol == "official" else split}
    write_json(out / "result.json", played | settings["backend"] | world | result)
    _print_scores(result)
    print(f"Wrote {out / 'result.json'}")


@app.command()
def collect(
    out: Out = Path("data/demos"),
    episodes: Episodes = 100,
    seed: Annotated[int, Option(min=0, help="Of the first episode.")] = 0,
    checkpoint: Annotated[
        str | None, Option(help="Let this policy drive, or `shipped`.", show_default="the teacher")
    ] = None,
    corrections: Annotated[bool, Option(help="The teacher takes over from the policy.")] = False,
    noise: Annotated[float, Option(help="Most noise on the teacher's targets, in rad.")] = 0.07,
    restyle: Annotated[float, Option(help="Share of garments given a random fabric.")] = 0.75,
    redraw: Annotated[
        bool, Option(help="Draw the fabric, and the level's cameras and light, afresh every 0.1 s.")
    ] = False,
    film_every: Annotated[
        int, Option(min=1, max=30, help="Draw the cameras only at every n-th tick: quicker.")
    ] = 1,
    real_format: Annotated[
        bool, Option(help="Replay each success as the challenge's real rig would record it.")
    ] = False,
    level: Level = "standard",
    camera_knock: CameraKnock = 0,
    delay_ms: DelayMs = 0,
    robot: Robot = "mujoco",
    home: Home = "auto",
    self_check: SelfCheck = True,
    garment: Garment = None,
    overrides: Set = None,
    device: Device = "auto",
    workers: Workers = None,
) -> None:
    """Record episodes of seen garments as a LeRobot dataset. Run it again to resume or add more."""
    from fold_trainer.collect import collect

    if corrections and not checkpoint:
        raise FoldbotError("--corrections needs a policy to correct: add --checkpoint")
    if real_format and film_every > 1:
        raise FoldbotError("--real-format needs the frames of every tick: leave out --film-every")
    spread = {"redrawn": True, "texture_swap_chance": restyle} if redraw else {}
    settings = {
        "corrections": corrections,
        "teacher_noise_rad": noise,
        "restyle_share": restyle,
        "film_every": film_every,
        "real_format": real_format,
        "scenery": {
            "level": level,
            "home": home,
            "spread": spread,
            "camera_knock": camera_knock,
            "delay_ms": delay_ms,
        },
        "backend": {"robot": robot, "self_check": self_check},
        "garment_type": garment,
    }
    match = _match(bool(checkpoint), checkpoint, overrides, device, settings)
    dataset = collect(match, episodes, seed, out, workers or match.workers_that_fit())
    print(f"{out} holds {len(dataset)} episodes")


@app.command()
def serve(
    checkpoint: Checkpoint = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    overrides: Set = None,
    device: Device = "auto",
) -> None:
    """Serve a policy over the LeHome challenge's HTTP protocol."""
    from fold_policy import server, sources

    policy = sources.load(sources.resolve(checkpoint, to_run=True), overrides or (), device)
    policy.warm_up()
    server.serve(policy.plan, policy.card, host, port)


@app.command()
def push(
    checkpoint: Annotated[str, Argument(help="Our folder, or an Orbax folder to convert.")],
    repo: Annotated[str, Argument(help="The Hub id to upload to: owner/name.")],
    public: Annotated[bool, Option(help="Make a new repository public.")] = False,
) -> None:
    """Upload a checkpoint and its card to the Hugging Face Hub."""
    from fold_policy import hub, sources

    print(f"Uploaded: {hub.push(sources.resolve(checkpoint), repo, public=public)}")


def _match(
    by_policy: bool,
    checkpoint: str | None,
    overrides: list[str] | None,
    device: str,
    settings: dict[str, Any],
) -> "Match":
    from fold_policy import sources
    from fold_trainer.player import Match

    if overrides and not by_policy:
        raise FoldbotError("--set changes a policy's settings, and the teacher has none")
    folder = sources.resolve(checkpoint, to_run=True) if by_policy else None
    policy = {"checkpoint": folder, "overrides": overrides or (), "device": device}
    match = Match.parse(settings | policy, "options")
    if match.scenery.delay_ms and not by_policy:
        raise FoldbotError("--delay-ms delays a policy's plans, and the teacher makes none")
    match.backend.check(match.scenery.level)
    return match


def _print_scores(result: dict[str, Any]) -> None:
    for name, score in (*result["by_type"].items(), ("all", result)):
        low, high = score["interval_95"]
        print(
            f"{name:<11}{score['folded']:>4} of {score['attempts']:<4} folded"
            f"{score['success_rate']:>8.1%}   95% interval {low:.0%} to {high:.0%}"
        )
