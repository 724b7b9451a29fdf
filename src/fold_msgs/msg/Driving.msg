# Who is driving, once a tick.
std_msgs/Header header  # in an attempt, the command's stamp; otherwise zero
string mode             # policy, handover, human or reset
uint32 turn             # counts the changes of driver; each one voids all chunks
bool leaders_track      # the leader arms copy the followers; otherwise they are limp
