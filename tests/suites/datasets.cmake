dalle_test(program_datasets
  SOURCES program/carried_vae_test.cpp program/changed_data_test.cpp program/held_out_test.cpp
  LIBRARIES program_support dalle_commands nlohmann_json::nlohmann_json)
target_compile_definitions(test_program_datasets PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures/vaes"
  STORED_FORMATS="${PROJECT_SOURCE_DIR}/tests/io/stored_formats")
set_tests_properties(program_datasets PROPERTIES ENVIRONMENT "${mpi_environment}")
