"""Plans for the actors, in the learner's process, from frames that it renders itself."""

from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, wait

import numpy as np
from torch import Tensor

from fold_core.errors import FoldbotError
from fold_core.planning import Request
from fold_policy import checkpoint
from fold_policy.card import Card
from fold_policy.network.model import Inputs
from fold_policy.policy import Policy
from fold_policy.statistics import Statistics
from fold_trainer.distill.actor import SceneRequest, stack_rows
from fold_trainer.distill.replay import Replay, upload_array


class _PrerenderedPolicy(Policy):
    """Takes `pixels` in place of the requests' frames, which are empty."""

    pixels: Tensor

    def inputs(self, *requests: Request) -> Inputs:
        return super().inputs(*requests)._replace(pixels=self.pixels)


class PlanServer:
    def __init__(
        self, card: Card, statistics: Statistics, replay: Replay, connections: Sequence[Connection]
    ) -> None:
        # The batch size changes with every call, so compiling would not pay.
        self._card = card.model_copy(update={"compiled": False})
        self._statistics, self._replay, self._connections = statistics, replay, connections
        self._appearances: dict[tuple[int, int], tuple[int, int]] = {}  # scene and fabric rows

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        network = checkpoint.skeleton(self._card.architecture).requires_grad_(False)
        network.load_state_dict({k: v.detach().clone() for k, v in weights.items()}, assign=True)
        self._policy = _PrerenderedPolicy(self._card, network.eval(), self._statistics)

    def serve(self, wild_chance: float) -> None:
        """Answer the actors that are waiting, once a quarter of them are: a call has a fixed cost.

        A new episode that draws a `wild` appearance keeps it with `wild_chance`.
        """
        ready = wait(self._connections, timeout=0)
        if 4 * len(ready) < len(self._connections):
            return
        waiting = [connection for connection in self._connections if connection in ready]
        try:
            groups: list[list[SceneRequest]] = [connection.recv() for connection in waiting]
        except EOFError:
            raise FoldbotError("an actor process ended; its error is above") from None
        scenes = [scene for group in groups for scene in group]
        device = self._policy.network.current_query.device
        geometry = stack_rows([scene.geometry for scene in scenes])
        indices = np.array([self._choose_appearance(scene, wild_chance) for scene in scenes])
        self._policy.pixels = self._replay.render_frames(
            {name: upload_array(values, device) for name, values in geometry.items()},
            *np.ascontiguousarray(indices.T),
        )
        plans = iter(self._policy.plan_many([scene.request for scene in scenes]))
        for connection, group in zip(waiting, groups, strict=True):
            connection.send([next(plans) for _ in group])

    def _choose_appearance(self, scene: SceneRequest, wild_chance: float) -> tuple[int, int]:
        """An episode keeps one appearance, as it does when it is scored."""
        key = scene.episode_seed, scene.garment_id
        appearances = self._replay.appearances
        if key not in self._appearances:
            rng = np.random.default_rng([scene.episode_seed, 9])
            scene_index = int(rng.integers(len(appearances)))
            plain_rows = np.flatnonzero(appearances.get_host_column("has_sensor") == 0)
            if len(plain_rows) and rng.random() >= wild_chance:
                scene_index = int(rng.choice(plain_rows))
            [fabric_index] = self._replay.sample_fabric_indices(np.array([scene.garment_id]))
            self._appearances[key] = scene_index, fabric_index
        if appearances.get_host_column("garment")[self._appearances[key][1]] != scene.garment_id:
            del self._appearances[key]  # its fabric's row has been overwritten
            return self._choose_appearance(scene, wild_chance)
        return self._appearances[key]
