dalle_test(program_commands SOURCES program/script_commands_test.cpp program/watching_test.cpp
  LIBRARIES program_support nlohmann_json::nlohmann_json)
set_tests_properties(program_commands PROPERTIES ENVIRONMENT "${mpi_environment}")
