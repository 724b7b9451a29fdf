"""The driver node. It converts messages and calls the logic one level up."""
