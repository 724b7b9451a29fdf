# The SO-101 driver's response to one message on joint_commands.
std_msgs/Header header  # the command's stamp
bool accepted
string reason           # why it was refused; empty if it was accepted
