find_package(GTest REQUIRED)

# Tests wait on their own compilation far longer than on their code.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)

add_library(test_support STATIC support/scratch_folder.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC dalle_base GTest::gtest)

# dalle_test(NAME SOURCES ... LIBRARIES ... [LABELS ...]): one GoogleTest program, run as one CTest test.
function(dalle_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES;LABELS")
  add_executable(test_${name} ${test_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${test_LIBRARIES} test_support GTest::gtest_main)
  add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS "${test_LABELS}" TIMEOUT 900)
endfunction()

set(mpi_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)

# dalle_mpi_test(NAME PROGRAM RANKS [LABELS ...] [ENVIRONMENT ...]): a GoogleTest program under the real launcher.
function(dalle_mpi_test name program ranks)
  cmake_parse_arguments(PARSE_ARGV 3 test "" "" "LABELS;ENVIRONMENT")
  add_test(NAME ${name}
    COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:${program}> --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES
    LABELS "${test_LABELS}" TIMEOUT 900 PROCESSORS ${ranks} ENVIRONMENT "${mpi_environment};${test_ENVIRONMENT}")
endfunction()

foreach(folder base kernels cuda_sim io config comm nn data optim zero models cli program install)
  add_subdirectory(${folder})
endforeach()

# Features whose tests span several folders.
file(GLOB suites CONFIGURE_DEPENDS suites/*.cmake)
foreach(suite ${suites})
  include(${suite})
endforeach()
