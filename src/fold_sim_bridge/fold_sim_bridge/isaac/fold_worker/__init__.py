"""What runs inside Isaac's Python 3.11. It may import NumPy 1.26 and Isaac, and nothing of ours."""
