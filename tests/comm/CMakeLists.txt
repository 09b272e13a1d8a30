# A main for tests that run on every rank. DALLE_HPC_CUDA_MODULE, when set, moves them to the simulator.
add_library(test_ranks STATIC ranks.cpp)
target_link_libraries(test_ranks PUBLIC dalle_runtime test_support)

add_executable(test_comm collectives_test.cpp world_test.cpp)
target_link_libraries(test_comm PRIVATE test_ranks)
dalle_mpi_test(comm_1_ranks test_comm 1 ENVIRONMENT GTEST_FILTER=ReduceScatter.*)
dalle_mpi_test(comm_3_ranks test_comm 3)
