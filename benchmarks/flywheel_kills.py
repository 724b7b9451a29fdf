"""Kills a tiny flywheel's trainer and worker at random moments: is anything lost, or counted twice?

    ./foldbot run python benchmarks/flywheel_kills.py --times 30

It exits 1 on any fault.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import conclude

from fold_core.files import write_json
from fold_policy.policy import Policy
from fold_trainer.dataset import Dataset
from fold_trainer.flywheel.store import FolderStore
from fold_trainer.flywheel.versions import latest_ledger

_EPISODES = 4  # in a batch
_SETTINGS = {
    "recipe": {"steps": 5, "batch": 8, "micro_batch": 8, "compile": False},
    "max_steps": 30,
    "round": {"full": _EPISODES, "rescue": 0},
    "simulators": 1,
}


def _start(folder: Path, role: str, iterations: int = 1000) -> subprocess.Popen[bytes]:
    words = ["flywheel", "--out", folder, "--role", role, "--workers=1", "--device=cpu"]
    words += ["--config", folder / "tiny.json", f"--iterations={iterations}"] * (role == "trainer")
    with (folder / "log").open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "fold_bringup", *words], stdout=log, stderr=log
        )


def _play(folder: Path, store: FolderStore, times: int) -> set[str]:
    """Returns every batch that was ever seen in the store."""
    rng, seen = random.Random(0), set[str]()
    roles = {role: _start(folder, role) for role in ("trainer", "worker")}
    try:
        for _ in range(times):
            version = store.latest() or 0
            while (store.latest() or 0) == version:  # or most kills would meet a role starting up
                time.sleep(0.2)
                if any(each.poll() is not None for each in roles.values()):
                    sys.exit(f"a role ended by itself:\n{(folder / 'log').read_text()[-3000:]}")
            time.sleep(rng.uniform(0, 3))
            seen |= set(store.names("episodes"))
            roles[role := rng.choice(list(roles))].kill()
            roles[role].wait()
            roles[role] = _start(folder, role)
        roles["trainer"].kill()
        roles["trainer"].wait()
        roles["trainer"] = _start(folder, "trainer", latest_ledger(store).iteration + 1)
        if any(each.wait(300) for each in roles.values()):
            sys.exit(f"it did not finish:\n{(folder / 'log').read_text()[-3000:]}")
    finally:
        for each in roles.values():
            each.kill()
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=30)
    times = parser.parse_args().times
    with tempfile.TemporaryDirectory() as name:
        write_json((folder := Path(name)) / "tiny.json", _SETTINGS)
        seen = _play(folder, store := FolderStore(folder / "store"), times)
        ledger, names = latest_ledger(store), store.names("episodes")
        seeds = [e.outcome.seed for each in names for e in Dataset(store.fetch("episodes", each))]
        counted = {sum(n for _, n in each.tallies.values()) for each in ledger.batches.values()}
        for number in range(ledger.version + 1):
            Policy.load(store.version(number), device="cpu")
    checks = {
        "a batch is gone, or was never learned from": seen <= ledger.batches.keys() <= set(names),
        "an episode is lost, or is there twice": len(set(seeds))
        == len(seeds)
        == _EPISODES * len(names),
        "a batch was miscounted": counted == {_EPISODES},
    }
    figures = {"kills": times + 1, "iterations": ledger.iteration, "episodes": len(seeds)}
    conclude(figures, [fault for fault, passed in checks.items() if not passed])


if __name__ == "__main__":
    main()
