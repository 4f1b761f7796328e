<?xml version="1.0"?>
<package format="3">
  <name>cslam_common_interfaces</name>
  <version>0.0.0</version>
  <description>For tests only: those fields of the real package that vpr_audit_ros uses.</description>
  <maintainer email="maintainers@example.org">The vpr_audit_ros developers</maintainer>
  <license>Apache-2.0</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
