"""The launch arguments' names, defaults and descriptions. `arguments.py` has their types.

`ros2 launch` imports this module, so it uses only the standard library.
"""

from typing import NamedTuple


class LaunchArgument(NamedTuple):
    default: str
    description: str


LAUNCH_ARGUMENTS = {
    "robot": LaunchArgument("mujoco", "mujoco, isaac, so101, emulated, external or replay"),
    "rig": LaunchArgument("", "Arms and cameras; empty for ~/.config/foldbot/rig.yaml"),
    "checkpoint": LaunchArgument(
        "", "A directory or a Hub id; empty for the shipped policy; none to teleoperate"
    ),
    "set": LaunchArgument("", "Changes to its settings, as in 'candidates=3 xsa=false'"),
    "device": LaunchArgument("auto", "auto, cpu or cuda"),
    "policy_delay_s": LaunchArgument("0.0", "Added to each plan's time, to mimic a slower policy"),
    "dagger": LaunchArgument("false", "Let an operator take over from the policy"),
    "operator": LaunchArgument("leaders", "For dagger: leaders, or the simulator's teacher"),
    "pedals": LaunchArgument("", "For dagger: their device in /dev/input/by-id"),
    "handover_s": LaunchArgument(
        "2.0", "For dagger: how long the arms hold while you grip the leaders"
    ),
    "record": LaunchArgument("auto", "Record each episode as a bag; auto does so with dagger"),
    "bag_dir": LaunchArgument("bags", "The output directory for bags"),
    "bag": LaunchArgument("", "For replay, the bag to play"),
    "mapping": LaunchArgument("", "The names in someone else's bag, or of an external robot"),
    "episodes": LaunchArgument("0", "Run this many simulated episodes, then exit"),
    "result_dir": LaunchArgument("", "The output directory for their result.json, if any"),
    "garment": LaunchArgument("", "A garment type; empty for all in turn"),
    "split": LaunchArgument("seen", "Drop seen or unseen garments"),
    "level": LaunchArgument("standard", "The benchmark's difficulty level"),
    "camera_knock": LaunchArgument("0.0", "Offset of each simulated camera, in cm and degrees"),
    "seed": LaunchArgument("1000000", "The seed of the first episode"),
    "rate_hz": LaunchArgument("30", "For mujoco, ticks a second: 30 or 20"),
    "lockstep": LaunchArgument("false", "For mujoco, make the simulator wait for the policy"),
    "image_size": LaunchArgument("auto", "WIDTHxHEIGHT of the simulated cameras"),
    "home": LaunchArgument("auto", "The simulated arms' start pose: auto, foldbot or challenge"),
    "self_check": LaunchArgument("true", "For isaac, first check that cloth can be lifted"),
    "namespace": LaunchArgument("", "For every node, topic, service and action"),
    "network": LaunchArgument("loopback", "Who can see and command the graph: loopback or subnet"),
    "nodes": LaunchArgument(
        "all", "With the policy on another machine, which side this is: robot or policy"
    ),
    "params_file": LaunchArgument("", "A ROS 2 parameter file for all of the nodes"),
    "use_sim_time": LaunchArgument("false", "Nodes take their time from the simulator's clock"),
}
