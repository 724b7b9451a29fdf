# What only a simulator knows, once a tick. The policy never reads it.
std_msgs/Header header
string garment_type
string garment
int64 seed
float64[] keypoints_m   # 6 rows of x, y, z
float64[] thresholds_m  # one for each success condition of the type
bool[2] pinching        # whether each gripper has cloth in it
float64[] joint_zeros_rad  # 12: the true angles less the measured ones
uint32 steps            # since the garment was dropped
bool done               # folded, or out of time
bool success
