"""Between a bag and an Episode, in both directions."""

import json
import logging
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fold_core import topics
from fold_core.episode import PINCHING_LABEL, Episode, Notes, Outcome, Strategy, unknown
from fold_core.errors import FoldbotError
from fold_core.fingerprint import fingerprint_values
from fold_core.joint_range import check_joint_range, check_mapped_units
from fold_core.name_map import NameMap
from fold_core.robot import CAMERAS, JOINTS
from fold_dagger.bag_gaps import GapDetector
from fold_dagger.bag_reader import Bag, Tick
from fold_dagger.bag_storage import fingerprint_bag
from fold_dagger.bag_writer import OUR_LABELS, BagWriter
from fold_dagger.handover import Mode
from fold_dagger.message_types import RECORDED, recorded_kinds, typestore

type Show = Callable[[list[np.ndarray], int], None]

_START_NS = 10**9  # a stamp of zero means "no stamp" to ROS tools
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BagFrames:
    """A bag's frames, read again each time they are iterated."""

    path: Path
    names: NameMap
    fingerprint: str

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        return map(Tick.images, Bag(self.path, self.names).ticks())


class _Columns:
    """Collects rows in flat buffers. Small arrays kept between frames would fragment the heap."""

    def __init__(self) -> None:
        self._buffers = defaultdict[str, array[float]](lambda: array("d"))

    def append(self, **values: Any) -> None:
        for name, value in values.items():
            self._buffers[name].extend(np.ravel(value).tolist())

    def get_column(self, name: str, *row_shape: int) -> np.ndarray:
        return np.array(self._buffers[name]).reshape(-1, *row_shape)


def read_episode(path: Path, names: NameMap, show: Show | None = None) -> Episode:
    """`show` gets each tick's frames and the rate, which saves reading the bag a second time."""
    bag = Bag(path, names)
    if bag.rejected_stamp_topics:
        _log.warning(
            f"{path}: the header stamps on {', '.join(sorted(bag.rejected_stamp_topics))} jump, "
            "stand still or are from another clock, so the times of reception are used"
        )
    has_policy = bool(bag.labels.get("checkpoint")) or topics.PREDICTION in bag.extras
    columns = _Columns()
    gap_detector = GapDetector(bag)
    frame_times_ns = array("q")
    for tick in bag.ticks():
        if show:
            show(tick.images(), bag.rate_hz)
        gap_detector.add_tick(tick)
        columns.append(**_read_row(tick, has_policy))
        frame_times_ns.extend(tick.latest.messages[topic].time_ns for topic in bag.cameras)
    if not frame_times_ns:
        raise FoldbotError(f"{path} is shorter than one tick")
    garment = tick.extra(topics.GARMENT_STATE)
    joints_rad = columns.get_column("joints_rad", len(JOINTS))
    actions_rad = columns.get_column("actions_rad", len(JOINTS))
    predictions = columns.get_column("predictions", 2)
    check_mapped_units(joints_rad, bag.names.units, path)
    is_in_gap, gaps = gap_detector.finish(joints_rad, actions_rad)
    labels = {"bag": path.name} | bag.labels
    if topics.PREDICTION in bag.extras and not np.isfinite(predictions).any():
        # A policy without heads, such as LeRobot's, only echoes the executor's initial guess.
        labels.pop("voted_type", None)
    default_strategy = Strategy.STATION if has_policy else Strategy.DEMONSTRATION
    notes = {
        "strategy": named
        if (named := labels.get("strategy", "")) in Strategy
        else default_strategy,
        "film_every": labels.get("film_every", 1),
        "ticks_per_second": labels.get("ticks_per_second") or None,
        "joint_zeros_rad": list(garment.joint_zeros_rad) if garment else [],
        "labels": labels,
        "gaps": gaps,
    }
    fingerprint = fingerprint_values(
        fingerprint_bag(path), bag.cameras, bag.names.upside_down, np.array(frame_times_ns)
    )
    has_pinching = garment and labels.get(PINCHING_LABEL) != "false"
    episode = Episode(
        outcome=_read_outcome(bag, labels, garment, len(joints_rad)),
        rate_hz=bag.rate_hz,
        frames=BagFrames(path.absolute(), names, fingerprint),
        joints_rad=joints_rad,
        actions_rad=actions_rad,
        intervention=columns.get_column("intervention").astype(bool),
        held=columns.get_column("held").astype(bool) | is_in_gap,
        keypoints_m=columns.get_column("keypoints_m", 6, 3),
        predictions=predictions,
        notes=Notes.parse(notes, path),
        pinching=columns.get_column("pinching", 2).astype(bool) if has_pinching else None,
    )
    return check_joint_range(episode, path, is_ours=bag.is_ours)


def _read_row(tick: Tick, has_policy: bool) -> dict[str, Any]:
    driving = tick.extra(topics.DRIVING)
    prediction = tick.extra(topics.PREDICTION)
    garment = tick.extra(topics.GARMENT_STATE)
    default_mode = Mode.POLICY if has_policy else Mode.HUMAN
    mode = driving.mode if driving else default_mode
    return {
        "joints_rad": tick.joints_rad(),
        "actions_rad": tick.command_rad(),
        "intervention": mode == Mode.HUMAN,
        "held": mode not in (Mode.HUMAN, Mode.POLICY) or not _is_command_accepted(tick),
        "keypoints_m": np.reshape(garment.keypoints_m, (6, 3)) if garment else unknown(6, 3),
        "pinching": garment.pinching if garment else (False, False),
        "predictions": (prediction.success, prediction.completion) if prediction else unknown(2),
    }


def _is_command_accepted(tick: Tick) -> bool:
    """The SO-101 driver answers each command that reaches it. Other robots answer none."""
    if topics.COMMAND_STATUS not in tick.bag.extras:
        return True
    status = tick.extra(topics.COMMAND_STATUS)
    command = tick.latest.messages[tick.bag.commands[0].topic].message
    return bool(status and status.accepted and status.header.stamp == command.header.stamp)


def _read_outcome(bag: Bag, labels: dict[str, str], garment: Any, steps: int) -> Outcome:
    names = bag.names
    success = {"true": True, "false": False}.get(str(labels.get("success")).lower(), names.success)
    values: dict[str, Any] = {
        # The policy's own vote is the last resort: it may be wrong.
        "garment_type": labels.get("garment_type")
        or names.garment_type
        or labels.get("voted_type")
        or None,
        "garment": labels.get("garment", ""),
        "seed": labels.get("seed", 0),
        "success": success,
        "steps": steps,
    }
    if garment:
        values["final_keypoints_m"] = np.reshape(garment.keypoints_m, (6, 3)).tolist()
        values["thresholds_m"] = list(garment.thresholds_m)
    return Outcome.parse(values, bag.path)


def write_episode(episode: Episode, folder: Path) -> None:
    outcome, bag = episode.outcome, BagWriter(folder, recorded_kinds())
    try:
        bag.label(
            episode.notes.labels
            | OUR_LABELS
            | {
                "rate_hz": str(episode.rate_hz),
                "strategy": episode.notes.strategy.value,
                "film_every": str(episode.notes.film_every),
                "ticks_per_second": str(episode.notes.ticks_per_second or ""),
                "garment_type": str(outcome.garment_type or ""),
                "garment": outcome.garment,
                "seed": str(outcome.seed),
                "success": json.dumps(outcome.success),
                PINCHING_LABEL: json.dumps(episode.pinching is not None),
            }
        )
        for tick, images in enumerate(episode.frames):
            stamp_ns = _START_NS + tick * 10**9 // episode.rate_hz
            for topic, frame, fields in _messages(episode, tick, images):
                bag.write(f"/{topic}", stamp_ns, _cdr(RECORDED[topic], stamp_ns, frame, fields))
        bag.close()
    finally:
        bag.abandon()


def _messages(
    episode: Episode, tick: int, images: Any
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each one's topic, frame id and fields."""
    outcome, none = episode.outcome, np.empty(0)
    for topic, camera, pixels in zip(topics.IMAGES, CAMERAS, images, strict=True):
        height, width, _ = pixels.shape
        shape = {"height": height, "width": width, "step": 3 * width, "is_bigendian": 0}
        yield (
            topic,
            f"{camera}_camera_optical",
            shape | {"encoding": "rgb8", "data": pixels.ravel()},
        )
    for topic, rows in (
        (topics.JOINT_STATES, episode.joints_rad),
        (topics.JOINT_COMMANDS, episode.actions_rad),
    ):
        position = rows[tick].astype(float)
        yield topic, "", {"name": JOINTS, "position": position, "velocity": none, "effort": none}
    driver = Mode.HUMAN if episode.intervention[tick] else Mode.POLICY
    mode = Mode.HANDOVER if episode.held[tick] else driver
    yield topics.DRIVING, "", {"mode": mode, "turn": 0, "leaders_track": mode is not Mode.HUMAN}
    of_type = {"garment_type": outcome.garment_type or ""}
    if np.isfinite(episode.predictions[tick]).any():
        success, completion = episode.predictions[tick].tolist()
        yield topics.PREDICTION, "", of_type | {"success": success, "completion": completion}
    if outcome.thresholds_m:
        state = {
            "garment": outcome.garment,
            "seed": outcome.seed,
            "keypoints_m": episode.keypoints_m[tick].ravel().astype(float),
            "thresholds_m": np.array(outcome.thresholds_m),
            "pinching": np.zeros(2, bool) if episode.pinching is None else episode.pinching[tick],
            "joint_zeros_rad": np.array(episode.notes.joint_zeros_rad, float),
        }
        yield (
            topics.GARMENT_STATE,
            "",
            of_type | state | {"steps": tick, "done": False, "success": False},
        )


def _cdr(kind: str, stamp_ns: int, frame: str, fields: dict[str, Any]) -> bytes:
    store = typestore()
    make: dict[str, Any] = store.types
    stamp = make["builtin_interfaces/msg/Time"](*divmod(stamp_ns, 10**9))
    message = make[kind](header=make["std_msgs/msg/Header"](stamp, frame), **fields)
    return bytes(store.serialize_cdr(message, kind))
