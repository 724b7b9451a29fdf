# A foldbot rig. `foldbot doctor` checks it. Left and right are as the arms face the garment.
rate_hz: 20

# Ports from /dev/serial/by-id, which keep their names after a reboot. To tell which is which,
# unplug one and run `foldbot doctor`.
followers:
  id: foldbot  # LeRobot's calibration files are then foldbot_left.json and foldbot_right.json
  left: LEFT_FOLLOWER
  right: RIGHT_FOLLOWER

# Optional. A policy needs no leaders.
#leaders:
#  id: foldbot
#  left: LEFT_LEADER
#  right: RIGHT_LEADER

# `device` is a serial number for realsense, a path from /dev/v4l/by-path for usb, and host:port
# for a LeRobot zmq camera. `upside_down: true` turns the picture by 180 degrees.
cameras:
  top:
    kind: realsense
    device: TOP_CAMERA
    width: 1280
    height: 720
    fps: 30
  left_wrist:
    kind: usb
    device: LEFT_CAMERA
    width: 640
    height: 480
    fps: 30
  right_wrist:
    kind: usb
    device: RIGHT_CAMERA
    width: 640
    height: 480
    fps: 30

# The driver enforces these, whoever sends the command.
limits:
  speed_rad_s: 4.5
  gentle_speed_rad_s: 0.8  # parking, going to the start, and the beginning of a first move
  gripper_squeeze_rad: 0.04  # how far past a blocked jaw its goal may lie
  command_age_s: 0.15  # older commands are refused
  frame_age_s: 0.15  # the arms hold when a camera has been silent this long
  bus_silence_s: 0.5  # a bus fault this long ends the attempt

# The driver refuses to press into the table, or to bring the arms together, by these figures.
geometry:
  base_spacing_m: 0.46  # between the centres of the two parallel bases
  table_height_m: 0.0  # relative to the underside of the bases: negative if they stand on risers
  table_tolerance_m: 0.03  # how far below the table a goal may lie, for grasps and calibration error
  arm_tolerance_m: 0.005  # how far the two arms' goals may overlap; negative keeps a gap

# Pan, lift, elbow, wrist flex and wrist roll in degrees, then the gripper from 0 (shut) to 100.
park_pose: [0, -97, 88, 58, 0, 10]  # where torque goes off: the arm must rest there by itself
start_pose: null  # where each attempt begins; null for the park pose
