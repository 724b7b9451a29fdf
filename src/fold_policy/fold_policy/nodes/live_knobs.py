"""The knobs as ROS parameters, such as `top_long.guidance_scale`, changeable at any time."""

from collections.abc import Mapping

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType
from fold_core.knobs import Knobs


class LiveKnobs:
    def __init__(self, node: Node, initial: Mapping[GarmentType, Knobs]) -> None:
        self.by_type = dict(initial)  # changed in place
        self._node = node
        self._prefixes = tuple(f"{garment_type}." for garment_type in initial)
        node.add_on_set_parameters_callback(self._check)
        node.add_post_set_parameters_callback(
            lambda changes: self.by_type.update(self._with(changes))
        )
        self.reset(initial)

    def reset(self, defaults: Mapping[GarmentType, Knobs]) -> None:
        """Take a checkpoint's knobs. Parameter overrides from the launch still win over them."""
        self.by_type.update(defaults)
        for garment_type, knobs in defaults.items():
            for knob, value in knobs.model_dump().items():
                name = f"{garment_type}.{knob}"
                if self._node.has_parameter(name):
                    self._node.undeclare_parameter(name)
                # So that `guidance_scale 2` is as good as `2.0`. Knobs checks the value.
                self._node.declare_parameter(name, value, ParameterDescriptor(dynamic_typing=True))

    def _check(self, changes: list[Parameter]) -> SetParametersResult:
        try:
            self._with(changes)
        except FoldbotError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _with(self, changes: list[Parameter]) -> dict[GarmentType, Knobs]:
        changed = dict(self.by_type)
        for change in changes:
            if change.name.startswith(self._prefixes):
                prefix, name = change.name.split(".")
                garment_type = GarmentType(prefix)
                changed[garment_type] = changed[garment_type].updated({name: change.value}, prefix)
        return changed
