# The recorder's report on an attempt, latched. An empty one says that it is ready.
string bag            # the bag's folder
uint32 lost_messages  # images, states and commands that never reached the recorder
string error          # why the bag is not complete on disk; empty if it is
