dalle_test(limits SOURCES limits/readers_test.cpp limits/commands_test.cpp
  LIBRARIES program_support nlohmann_json::nlohmann_json)
target_compile_definitions(test_limits PRIVATE
  LIMITS_PAGE="${PROJECT_SOURCE_DIR}/doc/limits.md" FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
set_tests_properties(limits PROPERTIES ENVIRONMENT "${mpi_environment}")
