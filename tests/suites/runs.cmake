# Run folders that are kept, copied, moved and shared with a user's files.
dalle_test(program_stored_runs SOURCES program/runs/stored_runs_test.cpp LIBRARIES program_support)
target_compile_definitions(test_program_stored_runs PRIVATE STORED_FORMATS="${CMAKE_CURRENT_SOURCE_DIR}/io/stored_formats")
dalle_test(program_run_folders SOURCES program/runs/run_folders_test.cpp LIBRARIES cluster_support)
dalle_test(program_random_use SOURCES program/runs/random_use_test.cpp
  LIBRARIES cluster_support dalle_commands nlohmann_json::nlohmann_json)

set_tests_properties(program_stored_runs program_run_folders program_random_use
  PROPERTIES ENVIRONMENT "${mpi_environment}")
