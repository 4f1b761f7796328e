<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <defaultUnicastLocatorList><locator><udpv4/></locator></defaultUnicastLocatorList>
      <listenSocketBufferSize>16777216</listenSocketBufferSize>
    </rtps>
  </participant>
</profiles>
