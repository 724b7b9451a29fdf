"""What the nodes share. Only nodes import this: the logic behind them knows no ROS."""
