add_executable(test_model_options models/options_test.cpp)
target_link_libraries(test_model_options PRIVATE dalle_commands test_ranks)
set(filter_1 GTEST_FILTER=*)
set(filter_3 GTEST_FILTER=OnEveryRank.*)
foreach(ranks 1 3)
  dalle_mpi_test(model_options_${ranks}_ranks test_model_options ${ranks} ENVIRONMENT ${filter_${ranks}})
  if(DALLE_HPC_HAS_CUDA)
    dalle_mpi_test(model_options_cuda_sim_${ranks}_ranks test_model_options ${ranks} LABELS cuda_sim
      ENVIRONMENT ${filter_${ranks}} DALLE_HPC_CUDA_MODULE=$<TARGET_FILE:dalle_hpc_cuda_sim>
                  DALLE_SIM_SCHEDULE=random DALLE_SIM_MULTIPROCESSORS=2)
  endif()
endforeach()

dalle_test(program_generate SOURCES program/generate_test.cpp LIBRARIES program_support nlohmann_json::nlohmann_json)
set_tests_properties(program_generate PROPERTIES ENVIRONMENT "${mpi_environment}")
if(DALLE_HPC_HAS_CUDA)
  add_dependencies(test_program_generate dalle_hpc_cuda_sim)
  add_test(NAME program_generate_cuda_sim COMMAND test_program_generate --gtest_brief=1 --gtest_filter=*ShardedAndOffloaded*)
  set_tests_properties(program_generate_cuda_sim PROPERTIES
    LABELS cuda_sim ENVIRONMENT "${mpi_environment};DALLE_HPC_CUDA_MODULE=$<TARGET_FILE:dalle_hpc_cuda_sim>")
endif()
