<?xml version="1.0"?>
<package format="3">
  <name>fold_bringup</name>
  <version>0.1.0</version>
  <description>Launch files, configuration and the foldbot command</description>
  <maintainer email="maintainers@foldbot.invalid">The foldbot maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>fold_core</exec_depend>
  <exec_depend>fold_dagger</exec_depend>
  <exec_depend>fold_hw_so101</exec_depend>
  <exec_depend>fold_msgs</exec_depend>
  <exec_depend>fold_policy</exec_depend>
  <exec_depend>fold_ros</exec_depend>
  <exec_depend>fold_sim_bridge</exec_depend>
  <exec_depend>fold_trainer</exec_depend>
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend version_gte="7.1.11">rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>action_msgs</exec_depend>
  <exec_depend>ros2cli</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
