uint8 STARTED = 1
uint8 ENDED = 2

std_msgs/Header header  # STARTED: the earliest stamp in the attempt. ENDED: the latest.
uint8 kind
uint32 ticks            # commands sent so far
string details          # a JSON object: the checkpoint and knobs, or the outcome
