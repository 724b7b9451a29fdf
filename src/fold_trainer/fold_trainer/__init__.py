"""Collecting episodes, training on them and scoring the result. Needs no ROS."""
