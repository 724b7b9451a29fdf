"""A subscription to another program's topic that is reliable whenever its publishers are."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from fold_ros.running import every

_DEPTH = 10  # resent frames arrive in bursts
_POLL_PERIOD_S = 0.25


class MatchedSubscription:
    """Best effort drops a whole frame with any one fragment, but matches every publisher.

    ROS's own BEST_AVAILABLE chooses only once, and a camera driver may start or restart later.
    """

    def __init__(
        self, node: Node, message_type: type, topic: str, callback: Callable[[Any], None]
    ) -> None:
        self._node = node
        self._arguments = message_type, topic, callback
        self._subscribe(ReliabilityPolicy.BEST_EFFORT)
        every(node, _POLL_PERIOD_S, self._match_publishers)

    def _subscribe(self, reliability: ReliabilityPolicy) -> None:
        profile = QoSProfile(depth=_DEPTH, reliability=reliability)
        self._subscription = self._node.create_subscription(*self._arguments, profile)

    def _match_publishers(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self._subscription.topic_name)
        offered = {publisher.qos_profile.reliability for publisher in publishers}
        is_reliable = offered == {ReliabilityPolicy.RELIABLE}
        reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        if reliability != self._subscription.qos_profile.reliability:
            self._node.destroy_subscription(self._subscription)
            self._subscribe(reliability)
