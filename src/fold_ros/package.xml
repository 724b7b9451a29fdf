<?xml version="1.0"?>
<package format="3">
  <name>fold_ros</name>
  <version>0.1.0</version>
  <description>What foldbot's nodes share: topic names, message conversions and a way to run</description>
  <maintainer email="maintainers@foldbot.invalid">The foldbot maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>fold_core</exec_depend>
  <exec_depend>fold_msgs</exec_depend>
  <exec_depend version_gte="7.1.11">rclpy</exec_depend>
  <exec_depend>message_filters</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_updater</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
