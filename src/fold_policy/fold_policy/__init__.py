"""The policy: its network, sampler and checkpoints, and the execution of its chunks."""
