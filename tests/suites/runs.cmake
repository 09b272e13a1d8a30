# Run folders that are kept, copied, moved and shared with a user's files.
dalle_test(program_stored_runs SOURCES program/runs/stored_runs_test.cpp LIBRARIES program_support)
target_compile_definitions(test_program_stored_runs PRIVATE STORED_FORMATS="${CMAKE_CURRENT_SOURCE_DIR}/io/stored_formats")

set_tests_properties(program_stored_runs PROPERTIES ENVIRONMENT "${mpi_environment}")
