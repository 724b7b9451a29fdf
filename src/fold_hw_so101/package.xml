<?xml version="1.0"?>
<package format="3">
  <name>fold_hw_so101</name>
  <version>0.1.0</version>
  <description>The SO-101 driver, its safety limits, a servo emulator and camera alignment</description>
  <maintainer email="maintainers@foldbot.invalid">The foldbot maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>fold_core</exec_depend>
  <exec_depend>fold_msgs</exec_depend>
  <exec_depend>fold_ros</exec_depend>
  <exec_depend version_gte="7.1.11">rclpy</exec_depend>
  <exec_depend>diagnostic_updater</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
