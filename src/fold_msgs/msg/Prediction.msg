# The policy's reading of one observation. A head that was never trained gives NaN.
std_msgs/Header header  # the observation's stamp
string garment_type
float64 success         # the chance that the attempt ends folded
float64 completion      # the share of the attempt that is done
