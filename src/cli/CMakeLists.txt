dalle_version_source(${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
dalle_layer(cli
  SOURCES arguments.cpp help.cpp script_arguments.cpp ${CMAKE_CURRENT_BINARY_DIR}/version.cpp
  USES config
  LIBRARIES Boost::program_options)
add_dependencies(dalle_cli version_source)

add_executable(dalle_hpc main.cpp)
target_link_libraries(dalle_hpc PRIVATE dalle_cli dalle_commands)
set_target_properties(dalle_hpc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
