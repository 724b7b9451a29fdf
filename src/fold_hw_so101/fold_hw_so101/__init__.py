"""Two SO-101 followers, their leaders and three cameras, driven through LeRobot."""
