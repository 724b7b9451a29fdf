"""A simulator's garment in the graph: dropped on request, and judged at every tick."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from rclpy.node import Node
from std_msgs.msg import Header

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType, Split
from fold_core.results import FIRST_TEST_SEED
from fold_core.success import Referee
from fold_msgs.msg import GarmentState
from fold_msgs.srv import ResetGarment
from fold_ros import messages, qos
from fold_ros.running import setting
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.scenery import Scenery
from fold_sim_bridge.simulator import Simulator
from fold_sim_bridge.trace import Trace


class Table:
    def __init__(
        self,
        node: Node,
        backend: Backend,
        simulator: Simulator,
        pose_rad: Callable[[], np.ndarray | None],
        on_dropped: Callable[[], int],
    ) -> None:
        """`pose_rad` says where the arms wait during a drop. `on_dropped` returns its stamp."""
        self.is_judging = False  # from a reset until the verdict
        self._simulator, self._pose_rad, self._on_dropped = simulator, pose_rad, on_dropped
        self._backend = backend
        self._next_seed = setting(node, "seed", FIRST_TEST_SEED, "Of the first garment")
        self._default_type = setting(node, "garment", "", "The type to drop; empty for all in turn")
        self._split = Split(setting(node, "split", "seen", "Drop seen or unseen garments"))
        scenery = {
            "level": setting(node, "level", "standard", "Of the benchmark: standard, hard or wild"),
            "split": self._split,
            "camera_knock": setting(
                node, "camera_knock", 0.0, "Moves each camera, in cm and degrees"
            ),
            "home": setting(node, "home", "auto", "Whose pose the arms start in"),
        }
        self._scenery = Scenery.parse(scenery, "parameters")
        self._trace_file = setting(
            node, "trace_file", "", "Where to save the last attempt's states; for mujoco"
        )
        self._trace: Trace | None = None
        self._states = node.create_publisher(GarmentState, topics.GARMENT_STATE, qos.EVERY_MESSAGE)
        node.create_service(ResetGarment, topics.RESET_GARMENT, self._on_reset)
        self._drop(self._next_seed, self._default_type)

    def judge(self) -> None:
        """Count one tick."""
        if self.is_judging:
            self._referee.watch(self._simulator.garment_state(), self._simulator.joints_rad())
            self.is_judging = not self._referee.done
            if self._trace:
                self._trace.physics.append(self._simulator.snapshot().state["physics"])
                if self._referee.done:
                    self._trace.save(Path(self._trace_file))

    def start_over(self) -> None:
        """Drop the same garment again. An attempt that was running ends as not folded."""
        self._drop(self._seed, self._asked_type)
        if self.is_judging:
            self._referee, self.is_judging = Referee(max_steps=0), False

    def publish(self, head: Header) -> None:
        state = self._simulator.garment_state()
        self._states.publish(
            GarmentState(
                header=head,
                garment_type=self._garment.type.value,
                garment=self._garment.name,
                seed=self._seed,
                keypoints_m=messages.floats(state.keypoints_m),
                thresholds_m=messages.floats(state.rule.thresholds_m),
                pinching=state.pinching.tolist(),
                joint_zeros_rad=messages.floats(state.joint_zeros_rad),
                steps=self._referee.steps,
                done=self._referee.done,
                success=self._referee.success,
            )
        )

    def _drop(self, seed: int, garment_type: str) -> None:
        chosen = GarmentType.named(garment_type) if garment_type else None
        self._garment, self._seed = self._backend.garment(seed, self._split, chosen), seed
        self._asked_type = garment_type
        self._simulator.reset(self._garment, seed, self._pose_rad(), self._scenery)
        self._simulator.render()  # a new model's first frame is slow: keep that out of the attempt
        self._referee = Referee(self._scenery.level.max_steps)
        if self._trace_file:
            self._trace = Trace(self._simulator.snapshot(), [])

    def _on_reset(
        self, request: ResetGarment.Request, response: ResetGarment.Response
    ) -> ResetGarment.Response:
        seed = self._next_seed if request.seed < 0 else request.seed
        try:
            self._drop(seed, request.garment_type or self._default_type)
        except FoldbotError as error:
            response.error = str(error)
            return response
        self.is_judging, self._next_seed = True, seed + 1
        response.seed, response.stamp = seed, messages.header(self._on_dropped()).stamp
        return response
