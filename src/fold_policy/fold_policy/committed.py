"""Delay conditioning: encodes the commands that are sent to the arms during inference."""

import numpy as np

from fold_core.robot import JOINTS


def count_committed_features(max_steps: int) -> int:
    """Return the width of `encode_committed`'s result, which is at least 1."""
    return max_steps * len(JOINTS) + max_steps + 1


def encode_committed(chunks: np.ndarray, step_counts: np.ndarray, max_steps: int) -> np.ndarray:
    """Return (B, features): `max_steps` commands, then the step count as a one-hot vector.

    `chunks` is normalised, (B, at least `max_steps`, 12). Only the first `step_counts` (B,) steps
    of each are read. The last of those fills the remaining rows, so that the final row is the
    pose from which the plan continues, whatever the delay. At a count of 0 every row is 0.
    """
    step_counts = np.minimum(step_counts, max_steps)
    steps = np.minimum(np.arange(max_steps), step_counts[:, None] - 1)[..., None]
    commands = np.where(steps >= 0, np.take_along_axis(chunks, steps, axis=1), 0)
    one_hot = np.eye(max_steps + 1)[step_counts]
    return np.hstack([commands.reshape(len(chunks), -1), one_hot])
