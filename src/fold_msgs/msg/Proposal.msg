# What the executor would command. With dagger:=true it sends these instead of commands.
uint8 PREPARING = 1  # the arms are going to the start, or a garment is being dropped
uint8 TICK = 2       # to be answered with exactly one command, under the same stamp
uint8 ENDED = 3

std_msgs/Header header  # the observation's stamp
uint8 phase
uint32 turn             # the Driving turn that it was planned in
float64[] joints_rad    # 12, as measured
float64[] targets_rad   # 12, or none while the policy has nothing to play
