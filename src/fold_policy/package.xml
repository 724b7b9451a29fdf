<?xml version="1.0"?>
<package format="3">
  <name>fold_policy</name>
  <version>0.1.0</version>
  <description>The folding policy, the execution of its chunks, and their nodes</description>
  <maintainer email="maintainers@foldbot.invalid">The foldbot maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>fold_core</exec_depend>
  <exec_depend>fold_msgs</exec_depend>
  <exec_depend>fold_ros</exec_depend>
  <exec_depend version_gte="7.1.11">rclpy</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>action_msgs</exec_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
