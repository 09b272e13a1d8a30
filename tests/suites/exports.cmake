dalle_test(write_tokenizer SOURCES data/write_tokenizer_test.cpp LIBRARIES dalle_data nlohmann_json::nlohmann_json)
target_compile_definitions(test_write_tokenizer PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures/tokenizers")

# For tasks/check_exported_clip.py.
add_executable(print_embeddings tasks/print_embeddings.cpp)
target_link_libraries(print_embeddings PRIVATE dalle_tasks)
