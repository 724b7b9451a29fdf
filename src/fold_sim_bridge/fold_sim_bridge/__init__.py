"""Simulated robots behind one interface, and the scripted teacher that folds in them."""
