dalle_test(write_tokenizer SOURCES data/write_tokenizer_test.cpp LIBRARIES dalle_data nlohmann_json::nlohmann_json)
target_compile_definitions(test_write_tokenizer PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures/tokenizers")

# For compat/check_exported_clip.py.
add_executable(print_embeddings compat/print_embeddings.cpp)
target_link_libraries(print_embeddings PRIVATE dalle_commands)

foreach(name exports unused_keys)
  dalle_test(program_${name} SOURCES program/${name}_test.cpp
    LIBRARIES program_support dalle_commands nlohmann_json::nlohmann_json)
  set_tests_properties(program_${name} PROPERTIES ENVIRONMENT "${mpi_environment}")
endforeach()
target_compile_definitions(test_program_unused_keys PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
