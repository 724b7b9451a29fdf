"""The LeHome environment on Isaac Lab, which runs in a process and an interpreter of its own."""
