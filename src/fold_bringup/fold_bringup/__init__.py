"""Wires the packages together: set-up, launch files and the `foldbot` command."""

__version__ = "0.1.0"
