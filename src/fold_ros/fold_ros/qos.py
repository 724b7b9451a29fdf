"""The qualities of service in the graph."""

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

# Four seconds at 30 Hz: a stalled disk or a busy core delays messages but loses none.
EVERY_MESSAGE = QoSProfile(depth=120, reliability=ReliabilityPolicy.RELIABLE)
# Matches any publisher, and never works through a backlog of stale frames.
FRESH = QoSProfile(depth=3, reliability=ReliabilityPolicy.BEST_EFFORT)
# For commands to others: it reaches any subscriber, and an old one is never sent again.
LATEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
