add_executable(progress_probe runtime/progress_probe.cpp)
target_link_libraries(progress_probe PRIVATE dalle_commands)
dalle_test(console SOURCES runtime/console_test.cpp train/step_options_test.cpp LIBRARIES dalle_commands)
add_dependencies(test_console progress_probe)
target_compile_definitions(test_console PRIVATE
  PROGRESS_PROBE="$<TARGET_FILE:progress_probe>" MPIEXEC="${MPIEXEC_EXECUTABLE}")
dalle_test(inspect SOURCES commands/inspect_test.cpp LIBRARIES dalle_commands test_stored_files)
