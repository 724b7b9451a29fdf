<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS's default shared-memory segment is smaller than one camera frame, and frames are then
     lost. The ROS middleware adds the UDP transport that finds other programs on this machine. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>frames</transport_id>
      <type>SHM</type>
      <maxMessageSize>4194304</maxMessageSize>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="foldbot" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>frames</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
