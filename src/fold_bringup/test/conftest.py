import pytest
import rclpy


@pytest.fixture(autouse=True)
def _own_log_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path / "ros"))


@pytest.fixture
def probe():
    rclpy.init()
    node = rclpy.create_node("probe")
    yield node
    node.destroy_node()
    rclpy.shutdown()
