"""One sample of each stored format, written by commit 2888592. Never regenerate the archive.

| Path | Content |
|---|---|
| `bags/episode` | The first 24 ticks of a `sim.launch.py` recording, with 32x24 images |
| `dataset` | That bag after `convert` |
| `checkpoint` | A network of a few thousand random weights, with every head and FAST tokens |
| `run` | A `train` run from `checkpoint` on `bags` and `dataset`, interrupted at step 2 of 4 |
| `store` | A flywheel store after iteration 1 of 2, with one rollout batch and one bag |
| `expected.npz` | The arrays that this commit read from the bag, and its chunk for tick 0 |

`run.json` and the ledgers name their sources relative to the extraction directory.
"""

import tarfile
from pathlib import Path

_ARCHIVE = Path(__file__).parent / "fixtures/formats_2888592.tar.xz"


def extract_format_fixtures(output_directory):
    with tarfile.open(_ARCHIVE) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory
