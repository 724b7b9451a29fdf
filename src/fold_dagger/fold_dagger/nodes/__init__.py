"""Corrections and bags in the graph. These convert messages and call the logic one level up."""
