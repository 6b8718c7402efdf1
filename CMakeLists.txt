cmake_minimum_required(VERSION 3.20)
project(thermal4d_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(nav_msgs REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB interfaces CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces}
  DEPENDENCIES builtin_interfaces geometry_msgs nav_msgs sensor_msgs std_msgs)

# The generator has claimed the Python package's name, so the code goes into the same folder.
# It is installed second, so that its __init__.py replaces the generator's empty one.
install(DIRECTORY ${PROJECT_NAME} DESTINATION ${PYTHON_INSTALL_DIR}
  PATTERN __pycache__ EXCLUDE PATTERN definitions EXCLUDE)
install(DIRECTORY msg/ DESTINATION ${PYTHON_INSTALL_DIR}/${PROJECT_NAME}/messages/definitions)

function(install_executable name module destination)
  configure_file(tools/executable.in executables/${name} @ONLY USE_SOURCE_PERMISSIONS)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/executables/${name} DESTINATION ${destination})
endfunction()

install_executable(thermal4d cli.main bin)
foreach(node reconstruct hazard simulate play)
  install_executable(${node} ros.${node} lib/${PROJECT_NAME})
endforeach()

install(DIRECTORY config examples launch DESTINATION share/${PROJECT_NAME}
  PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
