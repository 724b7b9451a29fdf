<?xml version="1.0" encoding="UTF-8"?>
<!-- As fastdds_udp_loopback.xml, on every network interface. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>network</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>16777216</receiveBufferSize>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="foldbot" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>network</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
