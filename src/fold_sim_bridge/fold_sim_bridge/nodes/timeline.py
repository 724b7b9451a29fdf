"""The standard `simulation_interfaces` services: play, pause, step and reset."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from simulation_interfaces import srv
from simulation_interfaces.msg import Result, SimulationState, SimulatorFeatures

from fold_core import topics

_MOST_STEPS = 10_000  # the node answers nobody else while it takes them
_FEATURES = [
    SimulatorFeatures.SIMULATION_RESET,
    SimulatorFeatures.SIMULATION_RESET_STATE,
    SimulatorFeatures.SIMULATION_STATE_GETTING,
    SimulatorFeatures.SIMULATION_STATE_SETTING,
    SimulatorFeatures.SIMULATION_STATE_PAUSE,
    SimulatorFeatures.STEP_SIMULATION_SINGLE,
    SimulatorFeatures.STEP_SIMULATION_MULTIPLE,
]
_STOPPED, _PLAYING, _PAUSED = (
    SimulationState.STATE_STOPPED,
    SimulationState.STATE_PLAYING,
    SimulationState.STATE_PAUSED,
)


def _answer(response: Any, code: int = Result.RESULT_OK, why: str = "") -> Any:
    response.result = Result(result=code, error_message=why)
    return response


class Timeline:
    def __init__(self, node: Node, step: Callable[[], None], reset: Callable[[], None]) -> None:
        self._step, self._reset, self._state = step, reset, _PLAYING
        node.create_service(srv.GetSimulatorFeatures, topics.GET_FEATURES, self._on_features)
        node.create_service(srv.GetSimulationState, topics.GET_STATE, self._on_get_state)
        node.create_service(srv.SetSimulationState, topics.SET_STATE, self._on_set_state)
        node.create_service(srv.StepSimulation, topics.STEP_SIMULATION, self._on_step)
        node.create_service(srv.ResetSimulation, topics.RESET_SIMULATION, self._on_reset)

    @property
    def is_playing(self) -> bool:
        return bool(self._state == _PLAYING)

    def _on_features(self, _: Any, response: Any) -> Any:
        response.features.features = _FEATURES
        return response

    def _on_get_state(self, _: Any, response: Any) -> Any:
        response.state.state = self._state
        return _answer(response)

    def _on_set_state(self, request: Any, response: Any) -> Any:
        if (state := request.state.state) == self._state:
            return _answer(response, response.ALREADY_IN_TARGET_STATE)
        if state not in (_STOPPED, _PLAYING, _PAUSED):
            return _answer(response, Result.RESULT_FEATURE_UNSUPPORTED, "only stop, play and pause")
        if state == _STOPPED:
            self._reset()
        self._state = state
        return _answer(response)

    def _on_step(self, request: Any, response: Any) -> Any:
        if self._state != _PAUSED or request.steps > _MOST_STEPS:
            why = f"pause it first, and ask for at most {_MOST_STEPS} steps"
            return _answer(response, Result.RESULT_OPERATION_FAILED, why)
        for _ in range(request.steps):
            self._step()
        return _answer(response)

    def _on_reset(self, request: Any, response: Any) -> Any:
        if request.scope != request.SCOPE_DEFAULT and not request.scope & request.SCOPE_STATE:
            return _answer(response, Result.RESULT_FEATURE_UNSUPPORTED, "only the state is reset")
        self._reset()
        return _answer(response)
