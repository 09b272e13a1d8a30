dalle_test(arguments SOURCES arguments_test.cpp script_flags_test.cpp LIBRARIES dalle_cli)
target_compile_definitions(test_arguments PRIVATE
  SETTINGS_PAGE="${PROJECT_SOURCE_DIR}/doc/settings.md" PROJECT_VERSION="${PROJECT_VERSION}")
