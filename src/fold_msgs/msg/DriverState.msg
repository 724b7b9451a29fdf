# The SO-101 driver's state, latched.
# Commands are accepted only while armed. Stopped and fault stay until /fold/arm. Paused, which
# follows 2 s without an accepted command, is also cleared by /fold/go_to_start.
string mode         # waiting, armed, paused, parking, stopped or fault
string reason       # why it is not armed
string calibration  # JSON: LeRobot's calibration of each follower joint
