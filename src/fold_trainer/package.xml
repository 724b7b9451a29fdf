<?xml version="1.0"?>
<package format="3">
  <name>fold_trainer</name>
  <version>0.1.0</version>
  <description>Datasets, training, rollouts and evaluation</description>
  <maintainer email="maintainers@foldbot.invalid">The foldbot maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>fold_core</exec_depend>
  <exec_depend>fold_dagger</exec_depend>
  <exec_depend>fold_policy</exec_depend>
  <exec_depend>fold_sim_bridge</exec_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
