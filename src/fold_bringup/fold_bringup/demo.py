"""`foldbot demo`: runs `sim.launch.py` for some attempts, then films the last one from its bag."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fold_bringup.isolation import enter_private_domain
from fold_core.errors import FoldbotError
from fold_core.files import write_json
from fold_core.processes import signal_when_orphaned


def run_demo(arguments: Mapping[str, object], out: Path) -> dict[str, Any]:
    """Returns the content of `out/result.json`."""
    out = out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    result_file, video_file = out / "result.json", out / "episode.mp4"
    before = result_file.stat().st_mtime_ns if result_file.exists() else None
    arguments = {**arguments, "record": True, "bag_dir": out / "bags", "result_dir": out}
    if arguments.get("checkpoint") in (None, "", "shipped") and not arguments.get("lockstep"):
        # It is real-time uncompiled. Lockstep promises the same actions as eval, which compiles.
        arguments["set"] = f"compiled=false {arguments.get('set') or ''}"
    # The namespace also protects a rig that is launched into this domain later.
    arguments["namespace"] = f"demo_{os.getpid()}"
    domain_id = enter_private_domain()
    print(f"Running in ROS_DOMAIN_ID={domain_id}, under /{arguments['namespace']}", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        trace_file, params_file = Path(directory, "trace"), Path(directory, "params.yaml")
        write_json(params_file, {"simulator": {"ros__parameters": {"trace_file": str(trace_file)}}})
        arguments["params_file"] = params_file
        words = [f"{name}:={value}" for name, value in arguments.items() if value not in (None, "")]
        _launch(["ros2", "launch", "fold_bringup", "sim.launch.py", *words])
        if not result_file.exists() or result_file.stat().st_mtime_ns == before:
            raise FoldbotError("the graph stopped before an attempt had ended")
        result: dict[str, Any] = json.loads(result_file.read_bytes())
        _write_video(Path(result["episodes"][-1]["bag"]), trace_file, video_file)
    return result


def _write_video(bag_path: Path, trace_file: Path, video_file: Path) -> None:
    # Imported only now: while the graph runs, it needs the cores.
    from fold_core.name_map import NameMap
    from fold_dagger.bag_episodes import read_episode
    from fold_sim_bridge.trace import Trace
    from fold_trainer.demo_video import write_demo_video
    from fold_trainer.overlay import film, predicted

    episode = read_episode(bag_path, NameMap())
    trace = Trace.load(trace_file) if trace_file.exists() else None
    if trace and trace.start.staging.seed == episode.outcome.seed:
        write_demo_video(episode, trace, video_file)
    else:  # the attempt was stopped before the simulator's verdict
        film(episode, predicted(episode), video_file)


def _launch(command: list[str]) -> None:
    """In a session of its own, so that Ctrl-C reaches it once, from here, however it was sent."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal_when_orphaned(signal.SIGINT),
    ) as launch:
        try:
            launch.wait()
        except KeyboardInterrupt:
            launch.send_signal(signal.SIGINT)
            launch.wait()
            raise
    if launch.returncode:
        raise FoldbotError("the launch failed; the lines above say why")
