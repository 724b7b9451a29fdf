<?xml version="1.0"?>
<package format="3">
  <name>fold_core</name>
  <version>0.1.0</version>
  <description>Joints, units, garments, success rules, knobs and episodes: foldbot's shared vocabulary</description>
  <maintainer email="maintainers@foldbot.invalid">The foldbot maintainers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
