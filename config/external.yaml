# The names of an Isaac Sim stage with two SO-101 articulations. Copy it, and make it match yours:
#   ros2 launch fold_bringup sim.launch.py robot:=external mapping:=my.yaml checkpoint:=runs/policy
rate_hz: 30  # ticks in a second of the stage's own time

cameras:  # sensor_msgs/Image, or CompressedImage if the name ends in /compressed
  top: /top/rgb
  left_wrist: /left/rgb
  right_wrist: /right/rgb

# sensor_msgs/JointState. With its prefix, each joint's name must be ours, or be listed in `joints`.
states:
  - {topic: /left/joint_states, prefix: left_}
  - {topic: /right/joint_states, prefix: right_}
commands:
  - {topic: /left/joint_command, prefix: left_}
  - {topic: /right/joint_command, prefix: right_}
joints: {}  # as in {left_Jaw: left_gripper}

# Served by the extension isaacsim.ros2.sim_control. Leave them out for hardware.
reset_service: /reset_simulation
state_service: /set_simulation_state
