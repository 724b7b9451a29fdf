"""From noise to a chunk: Euler steps with guidance and inpainting, then best-of-N.

Scenes, candidates and guidance branches go through the expert as one batch, and each scene has
one prefix for all of its chunks.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fold_core.knobs import HORIZON, Knobs
from fold_core.robot import JOINTS
from fold_policy import kernels, stages
from fold_policy.card import Compilation
from fold_policy.network.model import Inputs, Network, Prefix, activate
from fold_policy.network.towers import Cache
from fold_policy.statistics import Statistics

_FLAT = HORIZON * len(JOINTS)

type NoiseSource = Callable[[int], np.ndarray]  # n to (n, HORIZON, 12) correlated unit noise


class Order(NamedTuple):
    """What is wanted for one scene."""

    garment: int
    anchors: np.ndarray  # (n, 12), normalised
    knobs: Knobs
    noise: NoiseSource


class Candidates(NamedTuple):
    chunks: Tensor  # (C, HORIZON, 12), normalised
    future: dict[str, Tensor]  # FM heads, each (branches, C, size); the conditional branch first

    @property
    def scores(self) -> Tensor:
        """How much each chunk is expected to raise the chance of success, (C,)."""
        return self.future["wm_flow_success"].mean(0)[:, 0]


def step_times(steps: int) -> np.ndarray:
    """From 1 down to 0, (steps + 1,).

    The paper's checkpoints were tuned with the time accumulated in float32, whose rounding decides
    on which side of `inpaint_until` a step falls.
    """
    return np.cumsum([1, *[-1 / steps] * steps], dtype=np.float32)


class Sampler:
    def __init__(
        self, network: Network, statistics: Statistics, *, compiled: Compilation = False
    ) -> None:
        self._network, self._statistics = network, statistics
        self._device = network.current_query.device
        self.read, self.step = (
            kernels.prepared(stage, network, compiled=compiled)
            for stage in (stages.read, stages.step)
        )
        self._gain = functools.cache(self._padded_gain)
        self._modulations = functools.lru_cache(16)(self._tabulate)

    def tensor(self, array: np.ndarray) -> Tensor:
        """On the network's device. From pinned memory, the copy does not make the host wait."""
        tensor = torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array)
        tensor = tensor.pin_memory() if self._device.type == "cuda" else tensor
        return tensor.to(self._device, non_blocking=True)

    def encode(self, inputs: Inputs) -> Prefix:
        keys, values, present, *heads = self.read(
            inputs.pixels, inputs.state, inputs.garment, inputs.committed
        )
        named = dict(zip(self._network.current_heads, heads, strict=True))
        return Prefix(Cache(keys, values), present, named)

    def sample(self, prefix: Prefix, orders: Sequence[Order]) -> list[tuple[Candidates, int]]:
        """For each of the prefix's scenes, all the candidates drawn, and which to play."""
        can_choose = bool(self._network.flow_heads)
        counts = {
            row: each.knobs.candidates if can_choose else 1 for row, each in enumerate(orders)
        }
        drawn = self._draw(prefix, orders, counts)
        # At random, the first will do: they are independent and alike.
        judged = [
            row for row, n in counts.items() if n > 1 and not orders[row].knobs.pick_at_random
        ]
        # Where every one is expected to do harm, look further, once.
        again = {row: 2 * counts[row] for row in judged if drawn[row].scores.max() < 0}
        for row, more in self._draw(prefix, orders, again).items():
            future = {k: torch.cat([v, more.future[k]], 1) for k, v in drawn[row].future.items()}
            drawn[row] = Candidates(torch.cat([drawn[row].chunks, more.chunks]), future)
        return [
            (drawn[row], int(drawn[row].scores.argmax()) if row in judged else 0) for row in counts
        ]

    def flow(
        self, prefix: Prefix, orders: Sequence[Order], noise: np.ndarray
    ) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """After each Euler step, the (B, C, HORIZON, 12) chunks and the FM heads' raw outputs.

        The orders must agree in their number of steps, and in whether they are guided.
        """
        count, knobs = noise.shape[1], [order.knobs for order in orders]
        steps, branches = knobs[0].euler_steps, self._branches(knobs[0])
        spreads = np.sqrt([each.temperature for each in knobs]).reshape(-1, 1, 1, 1)
        start = np.tile(noise * spreads, (1, branches, 1, 1))
        edges, anchors = step_times(steps), np.zeros_like(start)
        starts, times = edges[:-1, None], edges[1:]
        held = np.zeros((steps, len(orders), _FLAT))
        strides = np.empty((len(orders), branches * count, branches * count))
        for row, (order, its) in enumerate(zip(orders, knobs, strict=True)):
            anchors[row, :, : len(order.anchors)] = order.anchors
            held[times > np.float32(its.inpaint_until), row, : order.anchors.size] = 1
            mix = [its.guidance_scale, 1 - its.guidance_scale] if branches == 2 else [1]
            strides[row] = np.kron([mix] * branches, np.eye(count) / steps)
        wanted = anchors + times.reshape(-1, 1, 1, 1, 1) * (start - anchors)
        branch = self.tensor(np.arange(branches).repeat(count))
        tables = [self._modulations(order.garment, steps)[:, branch] for order in orders]
        fixed = (
            *prefix.cache,
            self._network.visible(prefix, (branch == 0).expand(len(orders), -1)).contiguous(),
            self.tensor(strides),
            torch.stack([self._gain(len(order.anchors)) for order in orders]),
        )
        x = self.tensor(start)
        before, held_now, wanted_now = map(self.tensor, (starts, held, wanted))
        for now in zip(before, torch.stack(tables, 1), held_now, wanted_now, strict=True):
            x, *future = self.step(x, *now, *fixed)
            yield x[:, :count], future

    def _branches(self, knobs: Knobs) -> int:
        return 2 if self._network.architecture.advantage and knobs.guidance_scale != 1 else 1

    def _draw(
        self, prefix: Prefix, orders: Sequence[Order], counts: dict[int, int]
    ) -> dict[int, Candidates]:
        """`counts` and the result are by scene. Scenes whose work has one shape share a batch."""
        alike, drawn = defaultdict(list), {}
        for row, count in counts.items():
            alike[count, orders[row].knobs.euler_steps, self._branches(orders[row].knobs)].append(
                row
            )
        for (count, _, _), rows in alike.items():
            some = [orders[row] for row in rows]
            noise = np.stack([order.noise(count) for order in some])
            chunks, future = deque(self.flow(prefix.of_scenes(rows), some, noise), maxlen=1).pop()
            heads = {
                k: activate(k, v.unflatten(1, (-1, count)))
                for k, v in zip(self._network.flow_heads, future, strict=True)
            }
            for index, (row, order) in enumerate(zip(rows, some, strict=True)):
                if order.knobs.explore_noise:
                    chunks[index] += order.knobs.explore_noise * self.tensor(order.noise(count))
                drawn[row] = Candidates(chunks[index], {k: v[index] for k, v in heads.items()})
        return drawn

    def _padded_gain(self, anchors: int) -> Tensor:
        """Square, so that its shape does not depend on the number of anchors."""
        gain, known = np.zeros((_FLAT, _FLAT)), anchors * len(JOINTS)
        if anchors:
            gain[:known, known:] = self._statistics.inpainting_gain(anchors)
        return self.tensor(gain)

    def _tabulate(self, garment: int, steps: int) -> Tensor:
        """AdaRMS outputs, (steps, 2 branches, ...). They never depend on the scene."""
        condition = self._network.condition(
            self.tensor(step_times(steps)[:-1, None]),
            self.tensor(np.array([garment])),
            self.tensor(np.array([True, False])),
        )
        return self._network.expert.modulate(condition)
