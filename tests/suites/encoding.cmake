set(vae_fixtures FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures/vaes")

# Compiled once, for each back end's program.
add_library(published_vae_tests OBJECT models/published_vae_test.cpp)
target_link_libraries(published_vae_tests PUBLIC dalle_commands test_support)
target_compile_definitions(published_vae_tests PRIVATE ${vae_fixtures})
dalle_test(published_vaes SOURCES kernels/on_host.cpp LIBRARIES published_vae_tests dalle_host)
if(DALLE_HPC_HAS_CUDA)
  dalle_test(published_vaes_cuda_sim
    SOURCES kernels/on_cuda.cpp LIBRARIES published_vae_tests dalle_cuda_sim LABELS cuda_sim)
  set_tests_properties(published_vaes_cuda_sim PROPERTIES ENVIRONMENT GTEST_FILTER=PublishedVae.*)
endif()
if(DALLE_HPC_NATIVE_CUDA)
  dalle_test(published_vaes_cuda SOURCES kernels/on_cuda.cpp LIBRARIES published_vae_tests dalle_cuda LABELS cuda)
  set_tests_properties(published_vaes_cuda PROPERTIES
    ENVIRONMENT GTEST_FILTER=PublishedVae.* SKIP_REGULAR_EXPRESSION "PASSED  \\] 0 tests")
endif()

dalle_test(program_encode SOURCES program/encode_test.cpp LIBRARIES program_support)
target_compile_definitions(test_program_encode PRIVATE ${vae_fixtures})
set_tests_properties(program_encode PROPERTIES ENVIRONMENT "${mpi_environment}")
