"""Stand-ins for the hardware, at its wires: servo buses on pseudo-terminals, and cameras."""
