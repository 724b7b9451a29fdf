"""Attempts as rosbag2 MCAP bags: recording and reading them."""
