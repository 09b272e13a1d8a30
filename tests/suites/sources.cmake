target_sources(test_pictures PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/data/sources_test.cpp)
target_link_libraries(test_pictures PRIVATE LibArchive::LibArchive PkgConfig::webp)

dalle_test(program_sources SOURCES program/sources_test.cpp program/stated_data_test.cpp LIBRARIES program_support LibArchive::LibArchive)
set_tests_properties(program_sources PROPERTIES ENVIRONMENT "${mpi_environment}")

dalle_test(absent_data SOURCES io/absent_data_test.cpp LIBRARIES test_stored_files)
