# File systems that fail for a moment.
dalle_test(file_system SOURCES io/file_system_test.cpp LIBRARIES dalle_io)

add_library(read_faults MODULE program/cluster/read_faults.cpp)
target_link_libraries(read_faults PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(read_faults PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)

dalle_test(program_read_faults
  SOURCES program/cluster/read_faults_test.cpp LIBRARIES program_support LibArchive::LibArchive)
target_compile_definitions(test_program_read_faults PRIVATE READ_FAULTS="$<TARGET_FILE:read_faults>")
add_dependencies(test_program_read_faults read_faults)
set_tests_properties(program_read_faults PROPERTIES ENVIRONMENT "${mpi_environment}")
