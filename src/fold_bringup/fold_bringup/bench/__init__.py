"""`foldbot bench`. Each benchmark is a module with `ours` and `peer`, which return figures.

The figure `seconds` is what one unit of the work takes, and the speedup is the ratio of those.
"""
