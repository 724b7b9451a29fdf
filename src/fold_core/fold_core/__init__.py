"""The vocabulary that every foldbot package shares. Nothing here knows ROS or torch."""
