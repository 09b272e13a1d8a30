# The whole program, under the real launcher.
add_library(program_support STATIC program.cpp)
target_link_libraries(program_support PUBLIC dalle_data test_stored_files test_support PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(program_support PRIVATE PROGRAM="$<TARGET_FILE:dalle_hpc>" MPIEXEC="${MPIEXEC_EXECUTABLE}")
add_dependencies(program_support dalle_hpc)

foreach(topic layouts resume pipeline bad_input)
  dalle_test(program_${topic} SOURCES ${topic}_test.cpp LIBRARIES program_support)
  set_tests_properties(program_${topic} PROPERTIES ENVIRONMENT "${mpi_environment}")
endforeach()

if(DALLE_HPC_HAS_CUDA)
  dalle_test(program_cuda_sim SOURCES gpu_test.cpp LIBRARIES program_support LABELS cuda_sim)
  add_dependencies(test_program_cuda_sim dalle_hpc_cuda_sim)
  set_tests_properties(program_cuda_sim PROPERTIES
    ENVIRONMENT "${mpi_environment};DALLE_HPC_CUDA_MODULE=$<TARGET_FILE:dalle_hpc_cuda_sim>")
endif()
if(DALLE_HPC_NATIVE_CUDA AND DALLE_HPC_HAS_CUDA)
  # The same program on the machine's own GPUs. It skips what needs more of them than there are.
  add_test(NAME program_cuda COMMAND test_program_cuda_sim --gtest_brief=1 --gtest_filter=*OnGpus*)
  set_tests_properties(program_cuda PROPERTIES
    LABELS cuda ENVIRONMENT "${mpi_environment}" SKIP_REGULAR_EXPRESSION "PASSED  \\] 0 tests")
endif()
