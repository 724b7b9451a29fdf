# Joint targets for the 30 steps that start at an observation.
std_msgs/Header header  # the observation's stamp
float64[] targets_rad   # 30 rows of 12, left_shoulder_pan to right_gripper
