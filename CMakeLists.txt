cmake_minimum_required(VERSION 3.20)
project(vpr_audit_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

set(VPR_AUDIT_PYTHON "${Python3_EXECUTABLE}" CACHE FILEPATH "The Python that runs the nodes: one that has torch")

file(GLOB messages RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${messages}
  DEPENDENCIES builtin_interfaces geometry_msgs sensor_msgs std_msgs)

# ament_python_install_package() would clash with the generated package of the same name. That package brings the top
# __init__.py, so ours, which has the Python API, replaces the empty one that the generator has just written.
configure_file(${PROJECT_NAME}/__init__.py rosidl_generator_py/${PROJECT_NAME}/__init__.py COPYONLY)
ament_get_python_install_dir(python_dir)
install(DIRECTORY ${PROJECT_NAME} DESTINATION ${python_dir}
  PATTERN __pycache__ EXCLUDE
  REGEX "${PROJECT_NAME}/__init__\\.py$" EXCLUDE)
install(DIRECTORY msg/ DESTINATION ${python_dir}/${PROJECT_NAME}/definitions)

function(install_executable name module)
  configure_file(scripts/executable.in executables/${name} @ONLY)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/executables/${name} DESTINATION lib/${PROJECT_NAME})
endfunction()

foreach(node retrieval auditor gate)
  install_executable(${node}_node nodes.${node}_node)
endforeach()
foreach(node gtsam rtabmap swarm_slam)
  install_executable(${node}_node nodes.backends.${node}_node)
endforeach()
install_executable(player_node nodes.replay.player_node)
install_executable(vpr-audit cli.main)
install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/executables/vpr-audit DESTINATION bin)

install(DIRECTORY launch config DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  ament_add_pytest_test(unit test/unit
    PYTHON_EXECUTABLE "${VPR_AUDIT_PYTHON}" WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" TIMEOUT 600)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
