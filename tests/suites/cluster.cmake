# Jobs that are stopped, killed, cut off and requeued.
add_library(io_faults MODULE program/cluster/io_faults.cpp)
target_link_libraries(io_faults PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(io_faults PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)

add_library(cluster_support STATIC program/cluster/process.cpp)
target_link_libraries(cluster_support PUBLIC program_support)
target_compile_definitions(cluster_support PRIVATE IO_FAULTS="$<TARGET_FILE:io_faults>")
add_dependencies(cluster_support io_faults)

dalle_test(program_stopping SOURCES program/cluster/stopping_test.cpp LIBRARIES cluster_support dalle_commands)
dalle_test(program_faults SOURCES program/cluster/faults_test.cpp LIBRARIES cluster_support)

# These need root, and say so when they are skipped.
dalle_test(program_cluster
  SOURCES program/cluster/network_test.cpp program/cluster/private_slurm.cpp program/cluster/slurm_test.cpp
  LIBRARIES cluster_support)
target_compile_definitions(test_program_cluster PRIVATE
  PROGRAM="$<TARGET_FILE:dalle_hpc>" JOBS="${PROJECT_SOURCE_DIR}/jobs/slurm")

set_tests_properties(program_stopping program_faults program_cluster PROPERTIES ENVIRONMENT "${mpi_environment}")
set_tests_properties(program_cluster PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  \\] 0 tests")

target_compile_definitions(test_program_resume PRIVATE STORED_FORMATS="${CMAKE_CURRENT_SOURCE_DIR}/io/stored_formats")
